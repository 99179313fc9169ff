"""Each command's function, and the workflow's steps that belong to no study. All go from files to files."""
