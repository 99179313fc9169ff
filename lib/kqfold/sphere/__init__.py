"""Functions on the sphere of directions."""
