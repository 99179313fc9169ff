"""What the Snakefile needs to lay out its jobs."""
