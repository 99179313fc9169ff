"""All that an FOD method may read: a short scan, and what follows from it alone."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from kqfold.data.gradients import Gradients
from kqfold.data.grid import Grid
from kqfold.data.scan import Scan
from kqfold.files import read_arrays, write_arrays
from kqfold.physics.csd import msmt_csd
from kqfold.physics.normalise import intensity_field
from kqfold.physics.responses import Backend, Responses
from kqfold.physics.sampling import Sampling


def normalised_csd(scan: Scan, responses: Responses, backend: Backend = "builtin") -> tuple[np.ndarray, np.ndarray]:
    """(V, 47) MSMT-CSD coefficients free of scanner gain and bias field, and the (V,) field that was divided out."""
    tissues = msmt_csd(scan.signal, scan.gradients, responses, backend)
    field = intensity_field(tissues, scan.mask)
    tissues /= field[:, None]
    return tissues, field


@dataclass(frozen=True, eq=False)
class ShortScan:
    scan: Scan  # the measured volumes, zero-filled in k-space, inside the mask
    sampling: Sampling
    responses: Responses
    images: np.ndarray | None = None  # (X, Y, Z, M) the same outside the mask too; None if k-space is full
    backend: Backend = "builtin"
    lost: np.ndarray | None = None  # (V,) the share of each voxel's samples that the quality step had to predict

    @cached_property
    def _csd(self) -> tuple[np.ndarray, np.ndarray]:
        tissues, field = normalised_csd(self.scan, self.responses, self.backend)
        return self.scan.unmask(tissues), field

    @property
    def aliased(self) -> np.ndarray:
        """(X, Y, Z, 47) normalised MSMT-CSD of the short scan."""
        return self._csd[0]

    @property
    def field(self) -> np.ndarray:
        """(V,) gain times bias: the signal is about `field` times the forward model of normalised tissues."""
        return self._csd[1]

    @cached_property
    def rows(self) -> np.ndarray:
        """(X, Y, Z) each voxel's row in `scan.signal`, or -1 outside the mask."""
        return self.scan.unmask(np.arange(1, len(self.scan.signal) + 1, dtype=np.int32)) - 1

    def write(self, folder: Path) -> None:
        scan, sampling = self.scan, self.sampling
        self.responses.write(folder)
        write_arrays(
            folder,
            signal=scan.signal,
            mask=scan.mask,
            affine=scan.grid.affine,
            bvals=scan.gradients.bvals,
            directions=scan.gradients.directions,
            volumes=sampling.volumes,
            masks=sampling.masks,
            layout=np.array([sampling.total, sampling.axis]),
            aliased=self.aliased,
            field=self.field,
            **({} if self.images is None else {"images": self.images}),
        )

    @classmethod
    def read(cls, folder: Path) -> "ShortScan":
        """Large arrays stay on disk until they are sliced."""
        arrays = read_arrays(folder)
        mask, (total, axis) = arrays["mask"], arrays["layout"].tolist()
        grid, gradients = Grid.of(mask.shape, arrays["affine"]), Gradients.of(arrays["bvals"], arrays["directions"])
        sampling = Sampling(arrays["volumes"], total, arrays["masks"], axis)
        short = cls(
            Scan(arrays["signal"], mask, grid, gradients), sampling, Responses.read(folder), arrays.get("images")
        )
        vars(short)["_csd"] = arrays["aliased"], arrays["field"]
        return short
