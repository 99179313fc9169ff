from pathlib import Path

import nibabel as nib
import numpy as np

from kqfold.physics.typical import typical_responses
from kqfold.tables import read_table

ROOT = Path(__file__).parents[2]
CONFIG = """
cohorts:
  clinic: {source: simulated, subjects: 2, protocol: {0: 1, 1000: 12}, voxel: 3, slices: 1}
apply:
  fods: {cohort: clinic, model: kqnet}
"""


def test_a_cohort_needs_no_study_and_its_densities_compare(snakemake, tmp_path):
    (tmp_path / "mine.yaml").write_text(CONFIG)
    snakemake("--configfile", "mine.yaml")
    applied = tmp_path / "results/apply/fods"
    rows = read_table(applied / "scans.tsv")
    assert [(row["scan"], row["method"]) for row in rows] == [("sub-001", "kqnet"), ("sub-002", "kqnet")]
    assert all(0.5 < float(row["wm_confidence"]) < 1 for row in rows)
    typical = typical_responses(np.array([0, 1000.0]))
    for path in applied.glob("*/dwi/*WM_response.txt"):
        np.testing.assert_allclose(np.loadtxt(path), typical.wm)
    densities = [nib.load(path).dataobj[..., 0] for path in applied.glob("*/dwi/*WM_fod.nii.gz")]
    first, second = (np.median(density[density > 0.2]) for density in densities)
    assert abs(first / second - 1) < 0.06


def test_the_shipped_recipe_needs_no_cohort(snakemake):
    said = snakemake("--configfile", ROOT / "examples/kqnet-pretrain.yaml", "--dry-run", "results/pretrained/kqnet")
    assert said.count("rule tissue_blocks:") == 17
    assert said.count("rule pretrain:") == 1
