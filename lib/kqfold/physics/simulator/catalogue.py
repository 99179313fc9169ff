"""The bundles of the simulated brain, drawn freehand after the major human tracts, in mm of a template space."""

from dataclasses import dataclass

Station = tuple[float, float, float, float, float]  # centre x, y, z; half-width; half-thickness
X, Y, Z = (1.0, 0.0, 0.0), (0.0, 1.0, 0.0), (0.0, 0.0, 1.0)


@dataclass(frozen=True)
class Bundle:
    """A tube of elliptical section through its stations. It fans where the section grows."""

    wide: tuple[float, float, float]  # the direction in which it is wide
    stations: tuple[Station, ...]
    density: float = 1.0  # its share of a voxel that it crosses, against the other bundles there

    def mirrored(self) -> "Bundle":
        stations = tuple((-x, y, z, width, thickness) for x, y, z, width, thickness in self.stations)
        return Bundle((-self.wide[0], *self.wide[1:]), stations, self.density)


def _projection(capsule: float, *fan: Station) -> Bundle:
    """From the brain stem through the internal capsule, which it passes at this y."""
    stem = ((6, -25 + capsule / 5, -36, 4, 4), (13, -13 + capsule / 2, -14, 4, 4), (21, capsule, 7, 5, 5))
    return Bundle(Y, stem + fan)


def _commissure(wide: tuple[float, float, float], *right: Station) -> Bundle:
    """Symmetric about the midline, where its first station lies."""
    half = Bundle(wide, right)
    return Bundle(wide, half.mirrored().stations[:0:-1] + right, 1.2)


_RIGHT = {
    "M1": _projection(-17, (25, -20, 31, 7, 7), (28, -22, 50, 7, 12), (30, -24, 66, 7, 17)),
    "PMd": _projection(-11, (23, -9, 31, 7, 6), (23, -7, 49, 7, 8), (25, -5, 64, 8, 10)),
    "PMv": _projection(-8, (27, -5, 21, 6, 5), (38, -1, 27, 7, 6), (56, 3, 30, 9, 10)),
    "S1": _projection(-23, (26, -31, 31, 7, 7), (30, -37, 50, 7, 11), (32, -41, 64, 7, 15)),
    "SMA": _projection(-7, (20, -3, 31, 6, 5), (14, -6, 51, 7, 5), (8, -9, 68, 9, 6)),
    "preSMA": _projection(-1, (20, 7, 29, 7, 5), (15, 13, 45, 8, 5), (9, 17, 60, 9, 6)),
    "SLF": Bundle(
        Z, ((33, 34, 18, 10, 8), (31, 5, 31, 10, 8), (33, -25, 34, 10, 9), (33, -50, 32, 10, 8), (32, -70, 34, 13, 10))
    ),
    "arcuate": Bundle(
        X, ((45, 18, 14, 8, 7), (38, -8, 25, 5, 5), (38, -35, 26, 5, 5), (40, -47, 11, 5, 5), (50, -36, -8, 9, 8))
    ),
    "cingulum": Bundle(
        X, ((9, 36, 8, 4, 4), (9, 22, 29, 4, 4), (9, -10, 37, 4, 4), (10, -41, 31, 4, 4), (14, -52, 12, 4, 4)), 1.4
    ),
    "IFOF": Bundle(
        Z, ((22, 54, 0, 11, 9), (25, 22, -4, 6, 5), (34, -6, -10, 4, 4), (37, -38, -1, 8, 4), (22, -88, 4, 13, 9))
    ),
    "ILF": Bundle(Z, ((40, 2, -24, 8, 8), (44, -22, -13, 6, 6), (41, -52, -5, 7, 6), (31, -82, -3, 10, 8))),
    "uncinate": Bundle(X, ((20, 44, -10, 9, 6), (25, 16, -8, 5, 4), (34, 0, -14, 4, 4), (37, 8, -26, 8, 6))),
    "thalamic": Bundle(Z, ((11, -10, 8, 4, 4), (18, 9, 10, 7, 4), (22, 29, 15, 11, 6), (24, 52, 19, 16, 10))),
    "aslant": Bundle(Y, ((11, 8, 60, 9, 6), (24, 8, 38, 7, 5), (35, 10, 22, 7, 5), (52, 13, 12, 9, 7)), 0.8),
    "parietal": Bundle(X, ((24, -26, 6, 4, 4), (27, -40, 24, 5, 7), (23, -55, 42, 9, 10), (20, -66, 54, 12, 11))),
}

BUNDLES = {
    **{f"Left-{name}": bundle.mirrored() for name, bundle in _RIGHT.items()},
    **{f"Right-{name}": bundle for name, bundle in _RIGHT.items()},
    "callosum-dorsal": _commissure(
        Y, (0, -10, 25, 32, 5), (14, -10, 31, 33, 5), (19, -11, 46, 35, 7), (17, -12, 64, 37, 11)
    ),
    "callosum-lateral": _commissure(
        Y, (0, -12, 25, 27, 4), (17, -12, 30, 28, 5), (34, -13, 35, 30, 8), (55, -14, 39, 32, 14)
    ),
    "genu": _commissure(Z, (0, 25, 9, 10, 5), (13, 32, 10, 11, 5), (17, 46, 12, 14, 7), (14, 62, 12, 17, 9)),
    "splenium": _commissure(Z, (0, -39, 16, 9, 7), (18, -48, 17, 9, 6), (25, -66, 14, 12, 6), (16, -92, 10, 16, 9)),
    "pons": _commissure(Z, (0, -20, -32, 8, 5), (14, -28, -33, 7, 5), (21, -45, -35, 7, 6), (27, -64, -35, 9, 12)),
}
