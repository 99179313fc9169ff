"""Tract profiles: registration to a template, and sampling along the SMATT tracts."""
