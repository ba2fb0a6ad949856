"""Values for a target's blank cells and absent columns, with their uncertainty."""
