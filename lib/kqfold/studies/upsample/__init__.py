"""Angular super-resolution: predict the directions and shells that a short scan left out."""
