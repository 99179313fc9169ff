"""The constrained least-squares solver behind CSD, which works on several voxels at once."""
