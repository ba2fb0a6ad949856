"""What a stored file leaves out, so that it holds no person's record."""
