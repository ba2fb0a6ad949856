"""Who takes a treatment that is offered."""
