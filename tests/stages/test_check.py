import pytest

from kqfold.errors import InputError
from kqfold.preprocess.cohort_scan import QC_SIDECAR
from kqfold.provenance import write_json
from kqfold.stages.check import check


@pytest.mark.parametrize(("shells", "odd"), [([1000, 1000, 1080], "1080"), ([940, 1000, 1070], "1070")])
def test_the_check_passes_no_two_scans_that_could_not_share_responses(tmp_path, shells, odd):
    qc_folders = {f"scan{number}": tmp_path / str(number) for number in range(len(shells))}
    for folder, b in zip(qc_folders.values(), shells, strict=True):
        write_json(folder / QC_SIDECAR, {"Shells": [0, b]})
    with pytest.raises(InputError, match=rf"1 problem.*\n.*scan2 has shells b=\[0, {odd}\]"):
        check(qc_folders, {"studies.a": list(qc_folders)}, [], [], "cpu", tmp_path / "checked")
