"""Draws the README's picture: python docs/picture.py"""

from pathlib import Path

from kqfold.methods.fod.base import FodMethod
from kqfold.methods.fod.patch import Patch
from kqfold.methods.fod.short import ShortScan, normalised_csd
from kqfold.methods.registry import SHIPPED
from kqfold.physics.responses import estimate_responses
from kqfold.physics.sampling import Sampling, draw_sampling
from kqfold.physics.scheme import Scheme
from kqfold.physics.simulator.anatomy import brain_grid
from kqfold.physics.simulator.subject import make_gradients, simulate
from kqfold.report.glyphs import glyph_image, glyph_scale, show
from kqfold.report.page import new_figure
from kqfold.sources.simulated import PROTOCOLS

full = simulate(brain_grid(2, 14), make_gradients(PROTOCOLS["hcp"]), seed=0).scan
scan = full.select(draw_sampling(Scheme(volumes={1000: 30}), full.gradients, full.mask.shape).volumes)
kqnet = FodMethod.load(SHIPPED)
short = ShortScan(scan, Sampling.full(scan.mask.shape, len(scan.gradients)), kqnet.own_responses(scan))
panels = {
    "288 volumes: MSMT-CSD": full.unmask(normalised_csd(full, estimate_responses(full))[0]),
    "31 volumes: CSD": short.aliased,
    "31 volumes: kqfold reconstruct": scan.unmask(kqnet.predict(short)),
}
patch = Patch(1, 48, range(42, 59), range(1, 13))  # coronal, through the centrum semiovale
figure = new_figure(10, 2.7)
for axes, (title, tissues) in zip(figure.subplots(1, 3), panels.items(), strict=True):
    fods = patch.cut(tissues)[..., :45]
    show(axes, glyph_image(fods, full.grid.affine[:3, [0, 2]], glyph_scale(fods)), title)
figure.savefig(Path(__file__).with_name("reconstruction.png"), dpi=125, bbox_inches="tight")
