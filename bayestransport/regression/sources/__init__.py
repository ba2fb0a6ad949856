"""Several sources of evidence under common labels."""
