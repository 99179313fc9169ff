from pathlib import Path
from urllib.parse import unquote

from kqfold.bids_uris import bids_uri, dataset_links
from kqfold.provenance import write_json


def test_each_uri_resolves_to_its_file_and_two_datasets_of_one_name_stay_apart(tmp_path, monkeypatch):
    for name in ("one/bids", "two/bids", "run/results/apply/a"):
        write_json(tmp_path / name / "dataset_description.json", {})
    monkeypatch.chdir(tmp_path / "run")
    scan = "sub-01/dwi/sub-01_dwi.nii"
    paths = [Path("../one/bids", scan), tmp_path / "two/bids" / scan, Path("results/apply/a", scan), Path("../é 1.nii")]
    links, uris = dataset_links(paths), [bids_uri(path).split(":") for path in paths]
    for path, (scheme, dataset, within) in zip(paths, uris, strict=True):
        assert scheme == "bids"
        assert Path(unquote(links[dataset].removeprefix("file://")), unquote(within)) == path.resolve()
    assert [within for _, _, within in uris[:3]] == [scan, scan, f"results/apply/a/{scan}"]
