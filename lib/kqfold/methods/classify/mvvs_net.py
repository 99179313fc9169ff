"""MVVS-Net (Bouza et al., IPMI 2021): MVC-Net with the second-order Volterra layer."""

from kqfold.layers.volterra import MVVS
from kqfold.methods.classify.mvc_net import MVCNet


class MVVSNet(MVCNet):
    """The method `mvvs-net`."""

    label = "MVVS-Net"
    layer = MVVS
