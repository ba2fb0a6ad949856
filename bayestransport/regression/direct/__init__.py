"""The engine that compiles nothing."""
