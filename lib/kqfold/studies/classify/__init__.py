"""The classification study: tell patients from controls by the diffusion tensors along their tracts.

Shapes use S for scans, N for people (who may have several scans), T for tracts, P for positions along a tract, and R
for repeats of a cross-validation.
"""
