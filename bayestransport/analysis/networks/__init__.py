"""Questions put to a network of studies."""
