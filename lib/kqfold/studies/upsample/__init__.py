"""The upsample study, or angular super-resolution: predict the directions and shells that a short scan left out.

It follows Lyon, Armitage and Álvarez's poster on parametric continuous convolutions. A short scan is one b=0 volume and
a few well-spread directions of a full scan. Shapes use V for brain voxels, N for all volumes and T for predicted ones.
"""
