import pytest

from kqfold.errors import InputError
from kqfold.provenance import write_json
from kqfold.stages.check import check
from kqfold.stages.surveyed import SURVEY


@pytest.mark.parametrize(("shells", "odd"), [([1000, 1000, 1080], "1080"), ([940, 1000, 1070], "1070")])
def test_the_check_passes_no_two_scans_that_could_not_share_responses(tmp_path, shells, odd):
    surveys = {f"scan{number}": tmp_path / str(number) for number in range(len(shells))}
    for folder, b in zip(surveys.values(), shells, strict=True):
        write_json(folder / SURVEY, {"Shells": [0, b]})
    with pytest.raises(InputError, match=rf"1 problem.*\n.*scan2 has shells b=\[0, {odd}\]"):
        check(surveys, {"studies.a": list(surveys)}, [], [], "cpu", tmp_path / "checked")
