"""The likelihood of each kind of evidence."""
