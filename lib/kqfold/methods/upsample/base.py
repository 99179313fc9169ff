"""What an upsampling method must do, and how a scan is cut into shell_pairs of one shell in and one out."""

from collections.abc import Iterator
from typing import ClassVar, Literal

import numpy as np

from kqfold.data.gradients import Gradients
from kqfold.data.scan import Scan
from kqfold.data.table import fixes_a_tensor
from kqfold.errors import InputError
from kqfold.methods.base import Method
from kqfold.methods.registry import MethodSettings

Gives = Literal["signal", "fods", "noddi", "nothing"]


def shell_ratio(first: float | np.ndarray, second: float | np.ndarray) -> np.ndarray:
    """How far apart b-values lie: the larger over the smaller."""
    return np.maximum(first, second) / np.minimum(first, second)


def usable_shells(gradients: Gradients) -> list[int]:
    """The shells that have six directions in general position, the fewest that show how a voxel is oriented."""
    return [
        shell
        for shell in range(1, len(gradients.shells))
        if fixes_a_tensor(gradients.select(np.isin(gradients.shell, (0, shell))))
    ]


class Upsampler(Method):
    """Subclasses define `predict_shell`, or `estimate` if what they give is not the signal."""

    task = "upsample"
    gives: ClassVar[Gives] = "signal"
    structural: ClassVar[bool] = False  # whether its scans must be StructuralScans

    @classmethod
    def check_settings(cls, settings: MethodSettings, device: str) -> None:
        learns_a_fit = bool(cls.recipes) and cls.gives in ("fods", "noddi")
        if cls.structural and learns_a_fit:
            raise InputError(f"Method {settings.name!r} reads T1 and T2 images, so it must give the signal.")
        extra = "structural" if cls.structural else cls.gives if learns_a_fit else None
        if settings.extra != extra:
            raise InputError(
                f"Method {settings.name!r} reads {'more than' if extra else 'only'} the scans' signal. "
                + (f"Give it `needs: {extra}`." if extra else "Remove its `needs`.")
            )
        super().check_settings(settings, device)

    def estimate(self, scan: Scan, region: np.ndarray) -> np.ndarray:
        """(R, 45) FODs or (R, 3) NODDI maps, as a scan of every shell would give them in the R voxels of `region`."""
        raise NotImplementedError

    def predict_shell(self, scan: Scan, targets: Gradients, region: np.ndarray) -> np.ndarray:
        """(R, T): one shell's targets in the R voxels of `region`, from a scan of b=0 and one shell."""
        raise NotImplementedError

    def shell_distance(self, b_in: float, b_out: float) -> float:
        """How far a measured shell is from a target shell. Each target is predicted from the nearest."""
        return float(shell_ratio(b_in, b_out))

    def check(self, scan: Scan, targets: Gradients) -> list[str]:
        """Warnings about what is unusual in a request. One that can't be served raises InputError."""
        list(self.shell_pairs(scan.gradients, targets))
        return []

    def shell_pairs(self, measured: Gradients, targets: Gradients) -> Iterator[tuple[int, int]]:
        """For each target shell: the measured shell that serves it, and itself."""
        if not (usable := usable_shells(measured)):
            raise InputError(
                f"The scan has {measured}. Upsampling needs 6 different directions on one shell, "
                "not all on one plane or cone. Give a scan that has them."
            )
        for shell, b_out in enumerate(targets.shells[1:], 1):
            yield min(usable, key=lambda source: self.shell_distance(measured.shells[source], b_out)), shell

    def predict(self, scan: Scan, targets: Gradients, region: np.ndarray | None = None) -> np.ndarray:
        """(R, T) float32: the signal at diffusion-weighted targets, in the mask or a region (X, Y, Z) of it."""
        region = scan.mask if region is None else region
        predicted = np.zeros((np.count_nonzero(region), len(targets)), np.float32)
        for source, shell in self.shell_pairs(scan.gradients, targets):
            wanted = targets.shell == shell
            measured = scan.select(np.isin(scan.gradients.shell, (0, source)))
            predicted[:, wanted] = self.predict_shell(measured, targets.select(wanted), region)
        return predicted.clip(min=0, out=predicted)
