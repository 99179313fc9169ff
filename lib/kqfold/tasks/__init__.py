"""The targets and scores of each task."""
