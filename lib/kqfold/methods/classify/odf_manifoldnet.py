"""ODF-ManifoldNet: ManifoldNet with tReLUs on square-root ODFs. Its widths are our reading of its weight count."""

import torch
from torch import Tensor
from torch.nn.functional import normalize

from kqfold.manifolds.sphere import Sphere
from kqfold.methods.classify.dti_manifoldnet import DTIManifoldNet, ManifoldNet
from kqfold.methods.classify.neural import NeuralClassifier
from kqfold.methods.registry import Size
from kqfold.sphere import healpix, sh

NSIDE = {"paper": 8, "small": 2}  # 384 or 24 directions
MIN_DENSITY = 1e-4  # an ODF cut off at degree 8 can dip below zero; an isotropic one is 0.08


class ODFNetwork(ManifoldNet):
    """Samples each ODF (B, T, P, 45) on the hemisphere. Its square root is then a point of the unit hypersphere."""

    basis: Tensor

    def __init__(self, size: Size, shape: tuple[int, int], standardise: bool) -> None:
        super().__init__(Sphere(), size, shape, hidden=256, activation=True, standardise=standardise)
        basis = torch.tensor(sh.basis(healpix.hemisphere(NSIDE[size])).T, dtype=torch.float32)
        self.register_buffer("basis", basis, persistent=False)

    def forward(self, points: Tensor) -> Tensor:
        return super().forward(normalize((points @ self.basis).clamp_min(MIN_DENSITY).sqrt(), dim=-1))


class ODFManifoldNet(NeuralClassifier):
    """The method `odf-manifoldnet`."""

    label = "ODF-ManifoldNet"
    reads = "odfs"
    recipes = DTIManifoldNet.recipes

    def __init__(self, size: Size, tracts: int, positions: int, standardise: bool = False) -> None:
        super().__init__(size)
        self.network = ODFNetwork(size, (tracts, positions), standardise)
