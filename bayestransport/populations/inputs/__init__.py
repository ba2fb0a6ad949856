"""A target's rows, cells and survey design: checked, and read a block at a time."""
