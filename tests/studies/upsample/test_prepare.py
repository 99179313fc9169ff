import numpy as np

from kqfold.data.files import Reading
from kqfold.data.images import write_image
from kqfold.data.write import write_scan
from kqfold.physics.simulator.anatomy import brain_grid
from kqfold.physics.simulator.subject import make_gradients, simulate
from kqfold.preprocess.cohort_scan import MASK, CohortScan
from kqfold.studies.upsample.dataset import StoredScan
from kqfold.studies.upsample.prepare import store_scan
from kqfold.studies.upsample.protocol import DirectionSubset


def test_a_mask_that_is_made_does_not_depend_on_the_volumes_to_be_predicted(tmp_path):
    grid, table = brain_grid(4, 3), make_gradients({0: 1, 1000: 20})
    subject = simulate(grid, table, 0)
    _, wanted = DirectionSubset("single-shell", 1000, 6).split(table)
    halved, half_mask = subject.dense.copy(), subject.anatomy.mask.copy()
    halved[:20, ..., wanted], half_mask[:20] = 0, False
    masks = []
    for name, dense, qc_mask in (("whole", subject.dense, subject.anatomy.mask), ("halved", halved, half_mask)):
        write_image(tmp_path / name / MASK, qc_mask, grid)
        files = write_scan(tmp_path / name / "dwi", dense, grid, table)
        store_scan(CohortScan(files, Reading(), tmp_path / name), [1000], 10, False, tmp_path / name / "stored")
        masks.append(StoredScan.read(tmp_path / name / "stored").scan().mask)
    assert np.array_equal(*masks)
    assert 0.85 < masks[0].sum() / subject.anatomy.mask.sum() < 1.15


def test_each_input_shell_has_a_mask_that_knows_nothing_of_the_other(tmp_path):
    grid, table = brain_grid(4, 3), make_gradients({0: 1, 1000: 12, 2000: 12})
    dense = simulate(grid, table, 0).dense
    samplings = [DirectionSubset("single-shell", b, 6) for b in (1000, 2000)]
    halved = dense.copy()
    halved[:20, ..., table.shell == 1] = 0
    sizes = []
    for name, image in (("whole", dense), ("halved", halved)):
        files, out = write_scan(tmp_path / name / "dwi", image, grid, table), tmp_path / name / "stored"
        store_scan(CohortScan(files, Reading(), tmp_path / name), [1000, 2000], 6, False, out)
        sizes.append([StoredScan.read(out).mask(sampling.shell).sum() for sampling in samplings])
    assert sizes[1][0] < 0.9 * sizes[0][0]
    assert sizes[1][1] == sizes[0][1]
