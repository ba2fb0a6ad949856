"""What a selection diagram decides about the model."""
