from dataclasses import replace

import numpy as np
import pytest
from pydantic import ValidationError
from pyriemann.geometry.mean import mean_riemann
from scipy.linalg import expm

from kqfold.errors import InputError
from kqfold.studies.classify.confounds import compare_groups
from kqfold.studies.classify.prepare import gather
from kqfold.studies.classify.profiles import resample_profiles
from kqfold.tracts.profiles import Profiles


def test_labels_are_text_in_any_case_and_others_are_left_out(make_scans, make_study):
    labels = ["ALS", "ctrl", "als", "CTRL", "PD", ""]
    scans = make_scans(attributes=lambda number: {"the_class": labels[number % 6]})
    dataset = gather(make_study(label="The Class", patients="Als", controls="Ctrl"), scans)
    assert dataset.labels.tolist() == [True, False] * 8
    assert dataset.about.notes == ["Left out, as neither Als nor Ctrl: 04, 05, 10, 11, 16, 17, 22, 23."]


def test_a_label_that_yaml_reads_as_a_number_matches(make_scans, make_study):
    scans = make_scans(attributes=lambda number: {"group": str(number % 2)})
    assert gather(make_study(patients=1), scans).about.controls == "0"


@pytest.mark.parametrize(
    ("settings", "attributes", "message"),
    [
        ({"label": "diagnosis"}, {}, "No subject has a 'diagnosis'"),
        ({"patients": "PD"}, {}, "Set `patients` to one of control, patient"),
        ({}, {"group": "other"}, "Set `controls`"),
        ({"covariates": ["iq"]}, {}, "No subject has a 'iq'"),
        ({}, {"age": "old"}, "'old' is not a number"),
        ({"tracts": ["d"]}, {}, "no tract called d"),
        ({"positions": 9}, {}, "have 8 positions"),
    ],
)
def test_a_cohort_that_does_not_fit_is_refused(make_scans, make_study, settings, attributes, message):
    with pytest.raises(InputError, match=message):
        gather(make_study(**settings), make_scans(attributes=lambda number: attributes if number == 5 else {}))


@pytest.mark.parametrize(
    "settings",
    [
        {"primary": "mvc-net"},
        {"splits": ["sites"]},
        {"controls": "Patient"},
        {"covariates": ["Group"]},
        {"patients": True},
    ],
)
def test_contradictory_settings_are_refused(make_study, settings):
    with pytest.raises(ValidationError):
        make_study(**settings)


def test_the_baselines_join_the_methods(make_scans, make_study):
    study = make_study(methods=["mvc-net"])
    for row, names in (({}, ["mvc-net", "logistic"]), ({"sex": "F"}, ["mvc-net", "logistic", "covariates"])):
        entries = [scan.entry for scan in make_scans(attributes=lambda _, row=row: row)]
        assert [method.name for method in study.compared(entries)] == names
    assert study.primary_name == "mvc-net"


def test_a_failed_scan_is_left_out_and_named(make_scans, make_study):
    scans = make_scans()
    failed = Profiles(tuple("abc"), np.full((3, 8, 3, 3), np.nan), flags=("Registration failed.",))
    dataset = gather(make_study(), [replace(scans[0], profiles=failed), *scans[1:]])
    assert len(dataset.members) == 23
    assert dataset.about.notes == ["Left out: sub-00 covers 0% of the positions. Registration failed."]


def test_positions_are_frechet_means_of_equal_stretches():
    noise = np.random.default_rng(0).normal(size=(2, 10, 3, 3)) / 4
    tensors, odfs = expm(noise + noise.mT), np.arange(20.0).reshape(2, 10, 1)
    tensors[1, [2, 8, 9]] = odfs[1, [2, 8, 9]] = np.nan
    result = resample_profiles(Profiles(("a", "b"), tensors, odfs), ["B", "a"], 4)
    assert result.covered.tolist() == [[True, True, True, False], [True] * 4]
    expected = mean_riemann(tensors[0, 2:5], sample_weight=np.array([0.5, 1, 1]))
    np.testing.assert_allclose(result.tensors[1, 1], expected, atol=1e-7)
    np.testing.assert_allclose(result.odfs[0, :, 0], [10.5, 13.5, 15.8, np.nan])


def test_confounds_are_found_where_they_are(make_scans, make_study):
    def row(number):
        return {"age": f"{50 + number // 2},5", "site": "AB"[number % 2], "scan_translation_mean_mm": str(number % 2)}

    dataset = gather(make_study(), make_scans(attributes=row))
    found = {each.name: each for each in compare_groups(dataset)}
    assert [name for name, each in found.items() if each.p < 0.05] == ["site", "motion: mean shift (mm)"]
    assert (found["site"].patients, found["age"].controls) == ("A: 0, B: 12", "56 ± 3.5")
    assert dataset.about.notes[0].startswith("No leave-one-site-out")


def test_a_copied_scan_is_refused(make_scans, make_study):
    scans, study = make_scans(), make_study(test_cohort="other")
    with pytest.raises(InputError, match="sub-01 and sub-23 have identical profiles"):
        gather(make_study(), [*scans[:23], replace(scans[23], profiles=scans[1].profiles)])
    with pytest.raises(InputError, match="sub-00 and sub-00 of the test cohort have identical profiles"):
        gather(study, scans, scans[:4])


def test_the_atlas_is_recorded_so_that_any_folder_finds_it(make_scans, make_study, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    dataset = gather(make_study(atlas={"folder": "SMATT", "template": "~/fa.nii"}), make_scans())
    recorded = dataset.about.origin["atlas_settings"]
    assert (recorded["folder"], recorded["template"]) == (str(tmp_path / "SMATT"), str(tmp_path / "home/fa.nii"))
