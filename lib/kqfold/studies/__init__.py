"""Studies, which train and score methods on a cohort: what they share, and a folder for each task."""
