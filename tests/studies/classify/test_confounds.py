import numpy as np
import pytest

from kqfold.data.protocol import Protocol
from kqfold.provenance import write_json
from kqfold.studies.classify.confounds import confound_warning
from kqfold.studies.classify.extracted import ProfileSource
from kqfold.studies.classify.prepare import gather
from kqfold.tables import write_table


def protocol(directions=30, voxel=2.0):
    return Protocol((1000,), (directions,), (voxel,) * 3)


@pytest.mark.parametrize("count", [6, 24])
@pytest.mark.parametrize("patients", [protocol(directions=12), protocol(voxel=2.5)])
def test_a_protocol_that_goes_with_the_label_is_an_alarm_in_any_cohort(make_scans, make_study, count, patients):
    study, unlike = make_study(splits=["cv"]), lambda number: patients if number % 2 else protocol()
    assert "from the scans' protocol (AUC 1.00)" in confound_warning(gather(study, make_scans(count, protocol=unlike)))
    tested = gather(study, make_scans(), make_scans(count, seed=1, protocol=unlike))
    assert "protocol in the test cohort (AUC 1.00)" in confound_warning(tested)
    assert len(tested.about.origin["protocols"]) == 1


def test_protocols_and_sites_that_both_groups_share_are_no_alarm(make_scans, make_study):
    scans = make_scans(attributes=lambda n: {"site": str(n)}, protocol=lambda n: protocol(12 if n % 4 < 2 else 30))
    assert confound_warning(gather(make_study(), scans)) is None


@pytest.mark.parametrize(
    ("column", "values", "name"), [("snr", (30, 12), "quality: SNR"), ("verdict", ("sound", "corrected"), "verdict")]
)
def test_scan_quality_is_a_confound(make_scans, make_study, tmp_path, column, values, name):
    scans = make_scans(12)
    folders = [tmp_path / scan.entry.stem for scan in scans]
    for scan, folder in zip(scans, folders, strict=True):
        scan.profiles.write(folder)
        write_json(folder / "tensors.json", {"Protocol": scan.protocol})
    write_table(tmp_path / "qc", [{"scan": folder.name, column: values[n % 2]} for n, folder in enumerate(folders)])
    extracted = ProfileSource([scan.entry for scan in scans], folders, tmp_path / "qc").read()
    assert f"{name} (AUC 1.00)" in confound_warning(gather(make_study(), extracted))


def test_matched_groups_seldom_raise_the_alarm(make_scans, make_study):
    random, study = np.random.default_rng(0), make_study(splits=["cv"], repeats=1)

    def row(_):
        amounts = {name: str(random.normal()) for name in ("age", "scan_snr", "scan_translation_mean_mm")}
        return amounts | {name: str(random.integers(2)) for name in ("sex", "site")}

    assert sum(confound_warning(gather(study, make_scans(60, attributes=row))) is not None for _ in range(20)) <= 3
