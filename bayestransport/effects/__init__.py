"""From draws and a target to a result."""
