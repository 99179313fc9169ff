"""One file a method, trained or classical."""
