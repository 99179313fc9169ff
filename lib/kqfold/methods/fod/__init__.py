"""Methods that recover FODs from a short scan."""
