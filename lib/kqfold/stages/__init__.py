"""One function a stage, files in and files out."""
