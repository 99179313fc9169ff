"""Bring a scan's profiles to the tracts and positions that a model reads."""

from collections.abc import Sequence

import numpy as np

from kqfold.errors import InputError
from kqfold.manifolds.spd_formulas import frechet_mean
from kqfold.studies.classify.labels import find_tracts
from kqfold.tracts.profiles import Profiles


def resample_profiles(profiles: Profiles, tracts: Sequence[str], positions: int) -> Profiles:
    """These tracts, each cut into so many equal stretches and averaged over each: tensors by their Fréchet mean.

    A stretch that is less than half covered is missing.
    """
    chosen = find_tracts(tracts, profiles.tracts)
    tensors, covered = profiles.tensors[chosen], profiles.covered[chosen]
    odfs = None if profiles.odfs is None else profiles.odfs[chosen]
    nodes = tensors.shape[1]
    if nodes < positions:
        raise InputError(f"The profiles have {nodes} positions a tract, too few to give {positions} `positions`.")
    if nodes > positions:
        edges = np.linspace(0, nodes, positions + 1)[:, None]
        members = edges[:-1].astype(int) + np.arange(nodes // positions + 2)
        overlap = (np.minimum(members + 1, edges[1:]) - np.maximum(members, edges[:-1])).clip(0) * positions / nodes
        members = members.clip(max=nodes - 1)
        weights = overlap * covered[:, members]  # (T, positions, members)
        weights *= weights.sum(-1, keepdims=True) >= 0.5
        tensors = frechet_mean(tensors[:, members], weights)
        if odfs is not None:
            with np.errstate(invalid="ignore"):
                odfs = np.einsum("tpm,tpmc->tpc", weights, np.nan_to_num(odfs[:, members])) / weights.sum(-1)[..., None]
    return Profiles(tuple(profiles.tracts[index] for index in chosen), tensors, odfs, profiles.flags, profiles.atlas)
