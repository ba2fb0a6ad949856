"""Reading and checking tables, and the evidence that they hold."""
