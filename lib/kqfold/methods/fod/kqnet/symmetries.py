"""The 16 ways to mirror and transpose a stack of slices. Training shows the network each example in one of them."""

import itertools

import numpy as np

from kqfold.methods.fod.kqnet.inputs import ALL_SHELL_TENSOR, BELOW_ABOVE, FEATURES, OFFSETS, TENSOR, tissue_rotation

TURNS = [
    np.eye(3)[axes] * np.array(signs)[:, None]
    for axes in ([0, 1, 2], [0, 2, 1])
    for signs in itertools.product((1, -1), repeat=3)
]


def symmetries() -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """What turns rows of tissues (16, 47, 47) and of features (16, F, F), and the neighbours' order (16, 11)."""
    ways = []
    for turn in TURNS:
        tissues, features = tissue_rotation(turn).T, np.eye(FEATURES, dtype="f4")
        features[TENSOR, TENSOR] = features[ALL_SHELL_TENSOR, ALL_SHELL_TENSOR] = tissues[:6, :6]
        features[BELOW_ABOVE, BELOW_ABOVE] = np.eye(2)[:: int(turn[0, 0])]
        ways.append((tissues, features, ((OFFSETS @ turn)[:, None] == OFFSETS).all(2).argmax(1)))
    tissues, features, orders = map(np.array, zip(*ways, strict=True))
    return tissues, features, orders
