"""Cut a pilot scan to each protocol, reconstruct it with each method, and score the result."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from kqfold.bundles.atlas import BundleAtlas
from kqfold.data.grid import Grid
from kqfold.data.images import stack_last
from kqfold.data.scan import Scan
from kqfold.errors import InputError
from kqfold.methods.fod.base import FodMethod
from kqfold.methods.fod.short import ShortScan, normalised_csd
from kqfold.metrics.fod import white_matter
from kqfold.physics.responses import Responses, estimate_responses
from kqfold.physics.sampling import Sampling
from kqfold.physics.tensors import fit_tensors, tensor_volumes
from kqfold.planning.protocols import ShortProtocol, left_out, low_shell
from kqfold.planning.reference import Fit, Reference
from kqfold.planning.scores import Scorer
from kqfold.planning.settings import Planning
from kqfold.planning.tracts import PilotTracts
from kqfold.preprocess.pipeline import CheckedScan
from kqfold.studies.fod.dataset import Slab
from kqfold.studies.fod.prepare import acquire, slab_of
from kqfold.studies.fod.region import PLANES, Region

SCORED = "scored"  # a row's status, unless its method refused the protocol
CONTEXT = 2  # slices on each side of those scored, from which kqnet passes messages
WHITE_FA = 0.25  # one shell can't tell grey matter from white, so there FA must
FEWEST_VOXELS = 50  # of white matter; fewer give means too unsteady to rank protocols by
Row = dict[str, Any]


@dataclass(frozen=True, eq=False)
class Pilot:
    """The part of a dense scan on which protocols are tried."""

    slab: Slab
    responses: Responses  # of the whole scan
    measured: Scan  # the voxels that references are fitted in: the white matter, or with tracts all
    white: np.ndarray  # (V,) which of those are scored
    tracts: PilotTracts | None

    @classmethod
    def of(cls, checked: CheckedScan, settings: Planning, atlas: BundleAtlas | None) -> Self:
        """Every protocol gets the whole scan's mask and is scored in its white matter, so that they compare."""
        whole, axis = checked.scan, checked.scan.grid.slice_axis
        slices = whole.grid.shape[axis] if atlas else settings.slices
        region = Region.model_validate({"plane": PLANES[axis], "slices": slices, "context": CONTEXT})

        def read(box: tuple[slice, slice, slice]) -> np.ndarray:
            return stack_last((volume[box] for volume in checked.whole_volumes()), len(whole.gradients))

        slab = slab_of(read, whole.mask, True, whole.grid, whole.gradients, region)
        scan, responses = slab.scan, estimate_responses(whole)
        tissues, low = normalised_csd(scan, responses)[0], scan.select(_for_tensors(scan))
        fit = Fit.of(tissues, fit_tensors(low.signal, low.gradients))
        white = white_matter(tissues) & np.isin(np.nonzero(scan.mask)[axis], slab.scored_slices)
        if responses.gm is None:
            white &= fit.maps["fa"] > WHITE_FA
        if white.sum() < FEWEST_VOXELS:
            raise InputError(
                f"Only {white.sum()} voxels of the scored slices are white matter, and planning needs {FEWEST_VOXELS}. "
                "Check the mask, or score more with --slices."
            )
        if atlas and settings.bundles:
            return cls(slab, responses, scan, white, PilotTracts.of(scan, fit, atlas, settings.bundles.seed))
        return cls(slab, responses, scan.within(scan.unmask(white)), white[white], None)

    def scored(self, grid: Grid) -> np.ndarray:
        """(X, Y, Z) bool: the voxels that are scored, on the grid of the whole scan."""
        corner = np.rint(np.linalg.solve(grid.affine, self.slab.grid.affine)[:3, 3]).astype(int)
        scored = np.zeros(grid.shape, bool)
        scored[tuple((np.argwhere(self.measured.mask)[self.white] + corner).T)] = True
        return scored

    def scorer(self, protocol: ShortProtocol) -> Scorer:
        """Against the volumes that the protocol leaves out."""
        rest = left_out(self.slab.gradients, protocol.volumes)
        reference = Reference.of(self.measured.select(rest), self.responses, _for_tensors(self.measured)[rest])
        return Scorer(reference, self.white, self.tracts)

    def reconstruct(self, short: ShortScan, method: FodMethod, responses: Responses | None) -> tuple[Fit, list[str]]:
        """A method's fit of the measured voxels, and its warnings.

        A network has its model's `responses` or else the short scan's own, as in `kqfold reconstruct`. A classical
        method has the pilot's, as it could in the study that is being planned.
        """
        scan = short.scan
        if method.network is not None:
            used = responses.for_shells(scan.gradients.shells) if responses else method.own_responses(scan)
            short = replace(short, responses=used)
            if "trained_on" not in method.facts:  # it knows nothing of k-space, so it gets the images as exported
                full = Sampling.full(scan.mask.shape, len(scan.gradients), self.slab.axis)
                short = replace(short, sampling=full, images=None)
        warnings = [note for note in method.check(short) if note.startswith("Warning")]
        estimate, rows = method.estimate(short), self.measured.mask[scan.mask]
        if estimate.tensors is None:
            low = scan.within(self.measured.mask).select(tensor_volumes(scan.gradients)[0])
            tensors = fit_tensors(low.signal, low.gradients)
        else:
            tensors = estimate.tensors[rows]
        return Fit.of((estimate.tissues * estimate.field[:, None])[rows], tensors), warnings


def _for_tensors(scan: Scan) -> np.ndarray:
    return np.isin(scan.gradients.shell, (0, low_shell(scan.gradients)))


def try_protocols(
    pilot: Pilot,
    protocols: Sequence[ShortProtocol],
    methods: Mapping[str, tuple[FodMethod, Responses | None]],
    tr: float,
) -> tuple[list[Row], list[str]]:
    """A row of protocols.tsv for each protocol and method, and the methods' warnings. `tr` is in seconds."""
    slab, rows, warnings = pilot.slab, [], []
    alike: dict[bytes, list[ShortProtocol]] = {}  # those that differ only in k-space have one reference
    for protocol in protocols:
        alike.setdefault(protocol.volumes.tobytes(), []).append(protocol)
    for group in alike.values():
        scorer = pilot.scorer(group[0])
        noise = scorer.noise()
        for protocol in group:
            short = acquire(slab, protocol.sampling(len(slab.gradients), slab.mask.shape, slab.axis), pilot.responses)
            for name, (method, responses) in methods.items():
                row = {"protocol": protocol.name, "method": name, **_described(protocol, len(slab.gradients), tr)}
                try:
                    fit, said = pilot.reconstruct(short, method, responses)
                except InputError as error:
                    rows.append(row | {"status": f"refused: {error}"})
                else:
                    rows.append(row | {"status": SCORED, **scorer.scores(fit), **noise})
                    warnings += said
    return sorted(rows, key=lambda row: row["time_share"]), list(dict.fromkeys(warnings))


def _described(protocol: ShortProtocol, total: int, tr: float) -> Row:
    return {
        "shells": "+".join(map(str, protocol.nominal_shells[1:])),
        "directions": int((~protocol.gradients.b0).sum()),
        "volumes": len(protocol.volumes),
        "k_rate": protocol.k_rate,
        "scan_time_s": protocol.cost * tr,
        "time_share": protocol.cost / total,
    }
