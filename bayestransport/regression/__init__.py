"""The built-in hierarchical regression, and the two engines that fit it."""
