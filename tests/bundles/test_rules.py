"""A cohort's bundles and SMATT profiles under `apply`, and a classifier that reads bundles."""

import csv
import subprocess

import nibabel as nib
import numpy as np
import pytest

from kqfold.cli.run import snakemake_command
from kqfold.config import validate
from kqfold.data.files import Reading, ScanFiles
from kqfold.data.write import write_scan
from kqfold.errors import InputError
from kqfold.physics.simulator.anatomy import brain_grid
from kqfold.physics.simulator.subject import make_gradients, simulate
from kqfold.stages.bundles import extract_bundles
from kqfold.studies.classify.extracted import read_tracts
from kqfold.studies.classify.settings import stored_extraction
from kqfold.tracts.stand_in import stand_in_images
from kqfold.workflow.plan import Plan

CONFIG = """
cohorts: {clinic: {source: table, table: scans.csv}}
apply:
  own: {cohort: clinic, model: csd, bundles: {atlas: atlas, template: fa.nii, only: [Left-M1, Right-M1]}}
  smatt: {cohort: clinic, tracts: {folder: atlas, template: fa.nii}}
"""
SIMULATED = {"source": "simulated", "subjects": 6, "disease": {"bundles": ["Left-M1"], "axon_loss": 0.3}}


def rows(path):
    with path.open() as file:
        return list(csv.DictReader(file, delimiter="\t"))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Of a run on a whole brain, a slab that can't be registered, and a file that is missing."""
    folder, gradients = tmp_path_factory.mktemp("cohort"), make_gradients({0: 1, 1000: 20})
    for name, grid in (("whole", brain_grid(4)), ("slab", brain_grid(4, 3))):
        write_scan(folder / name, simulate(grid, gradients, 4).dense, grid, gradients)
    (folder / "atlas").mkdir()
    template, masks = stand_in_images()
    for name, image in {"fa": template, **{f"atlas/{tract}-S-MATT": mask for tract, mask in masks.items()}}.items():
        nib.Nifti1Image(image.data, image.affine).to_filename(folder / f"{name}.nii")
    table = "subject,dwi,age,status\n01,slab.nii.gz,40,new\n02,whole.nii.gz,50,old\n03,absent.nii.gz,60,new\n"
    (folder / "scans.csv").write_text(table)
    (folder / "config.yaml").write_text(CONFIG)
    done = subprocess.run(snakemake_command(["-c1"]), cwd=folder, capture_output=True, text=True)
    assert done.returncode == 3, done.stderr
    return folder


@pytest.mark.parametrize(("name", "tracts", "nodes"), [("own", 2, 100), ("smatt", 12, 26)])
def test_a_cohort_gets_two_tidy_tables(folder, name, tracts, nodes):
    means, profiles = (rows(folder / f"results/apply/{name}/{table}.tsv") for table in ("tracts", "profiles"))
    assert [(row["subject"], row["status"]) for row in means] == [
        (subject, status)
        for subject, status in (("01", "set aside"), ("02", "found"), ("03", "set aside"))
        for _ in range(tracts)
    ]
    found = means[tracts]
    assert [found[key] for key in ("tract", "quality", "age", "subject_status")] == ["Left-M1", "sound", "50", "old"]
    assert found["protocol"]
    assert means[0]["fa"] == means[0]["session"] == ""
    assert len(profiles) == tracts * nodes
    own = [float(row["md"]) for row in profiles if row["tract"] == "Left-M1"]
    assert np.mean(own) == pytest.approx(float(found["md"]), rel=1e-3) == pytest.approx(8e-4, rel=0.25)
    assert (folder / f"results/apply/{name}/sub-02/dwi/sub-02_Left-M1_mask.nii.gz").exists()


def test_a_classifier_gets_the_bundles_diffusivities_and_keeps_their_settings(folder, tmp_path):
    settings = {"atlas": str(folder / "atlas"), "template": str(folder / "fa.nii"), "only": ["Left-M1"], "model": "csd"}
    tracking = stored_extraction(tmp_path, {"bundle_settings": settings})
    extract_bundles(ScanFiles(dwi=folder / "whole.nii.gz"), Reading(), tracking, tmp_path / "out")
    profiles, _ = read_tracts(tmp_path / "out")
    table = [row for row in rows(folder / "results/apply/own/profiles.tsv") if row["tract"] == "Left-M1"]
    np.testing.assert_allclose(profiles.measures()["ad"][0], [1e3 * float(row["ad"]) for row in table], rtol=0.02)


def test_a_stored_classifier_keeps_its_unaligned_atlas(tmp_path):
    assert not stored_extraction(tmp_path, {"atlas_settings": {"template": "fa.nii"}}).align


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ({}, "give a model, bundles or tracts"),
        ({"tracts": True, "bundles": True}, "an entry of their own"),
        ({"bundles": True, "responses": "x"}, "Remove responses"),
        ({"bundles": {"atlas": "nowhere"}}, "The atlas nowhere is not a folder"),
    ],
)
def test_a_wrong_entry_stops_the_run_before_any_job(entry, message):
    with pytest.raises(InputError, match=message):
        Plan(validate({"cohorts": {"sim": SIMULATED}, "apply": {"a": {"cohort": "sim", **entry}}}))
