"""Fibre anatomy from short diffusion MRI scans, and classification from tracts."""
