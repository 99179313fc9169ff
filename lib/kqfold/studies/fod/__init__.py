"""The FOD study: recover the fibre orientation distributions of a full scan from an undersampled one.

A slab of a few slices is cut from each full scan. Its MSMT-CSD is the target. The same slab is undersampled in q-space
(fewer volumes) and k-space (fewer samples of each) to give a short scan, from which each method predicts the target.
Tissues are 47 coefficients a voxel: the white-matter FOD's 45 spherical harmonics, then grey matter and CSF.
"""
