"""Where in the brain an FOD study works."""

from typing import Literal

from pydantic import NonNegativeInt, PositiveInt

from kqfold.settings import Settings

PLANES = ("sagittal", "coronal", "axial")  # by the axis across their slices


class Region(Settings):
    """The slab that a study works on."""

    plane: Literal["axial", "coronal", "sagittal"] = "axial"
    centre: tuple[float, float, float] | None = None  # world mm; by default the right centrum semiovale
    slices: PositiveInt = 3  # that are trained on and scored
    context: NonNegativeInt = 1  # more slices on each side, which methods may read
    extent: Literal["slices", "patch"] = "slices"  # `patch`: train and score on the 21 x 21 around the centre only

    @property
    def axis(self) -> int:
        return PLANES.index(self.plane)
