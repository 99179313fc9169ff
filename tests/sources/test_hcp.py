import os
import random
import socket
import traceback
from pathlib import Path

import pytest
from pydantic import ValidationError

from kqfold.errors import InputError
from kqfold.sources.hcp import HCPCohort
from kqfold.sources.hcp_bucket import _connection, fetch_subject

SCAN = {
    "Diffusion/data.nii.gz": random.Random(0).randbytes(50_000),
    "Diffusion/bvals": b"5  1000",
    "Diffusion/bvecs": b"1  0\n0  1\n0  0",
    "Diffusion/nodif_brain_mask.nii.gz": b"mask",
}


def fetch(s3, folder):
    cohort = HCPCohort(**s3.settings, subjects=["100307"])
    (entry,) = cohort.entries(folder)
    fetch_subject(cohort, entry.subject, **dict(entry.files))
    return [path.read_bytes() for path in entry.files.paths()]


def refusal(s3, folder, **settings):
    """The message that stops the listing. No key is in it, nor in its traceback, and nothing is written."""
    with pytest.raises(InputError) as caught:
        HCPCohort(**s3.settings | settings, subjects=["100307"]).entries(folder / "raw")
    assert not any(key in "".join(traceback.format_exception(caught.value)) for key in s3.keys)
    assert not (folder / "raw").exists()
    return str(caught.value)


def test_subjects_without_a_scan_are_named_and_left_out(s3, tmp_path):
    s3.put("100307", SCAN)
    s3.put("107220", {"T1w_acpc_dc.nii.gz": b"T1"})
    s3.put("100408", SCAN | {"Diffusion/bvecs": b""})
    cohort = HCPCohort(**s3.settings, subjects=[107220, "sub-100307", "100408", "999999"])
    assert [entry.subject for entry in cohort.entries(tmp_path)] == ["100307"]
    absent, none, incomplete = cohort.notes(tmp_path)
    assert "999999" in absent
    assert "no such subject" in absent
    assert "107220: no diffusion data" in none
    assert "100408: some of" in incomplete


def test_the_bucket_is_asked_once_about_each_subject_and_never_in_a_dry_run(s3, tmp_path):
    for subject in "100307", "100408":
        s3.put(subject, SCAN)
    first = HCPCohort(**s3.settings, subjects=["100307", "107220"])
    assert len(first.entries(tmp_path, offline=True)) == 2
    assert not s3.requests
    assert not list(tmp_path.iterdir())
    first.entries(tmp_path)
    s3.requests.clear()
    assert len(first.entries(tmp_path)) == len(first.entries(tmp_path, offline=True)) == 1
    assert not s3.requests
    assert len(HCPCohort(**s3.settings, subjects=["100307", "107220", "100408"]).entries(tmp_path)) == 2
    assert all("100408" in request["url"] for request in s3.requests)


def test_a_wrong_prefix_is_an_error_and_is_not_remembered(s3, tmp_path):
    s3.put("100307", SCAN)
    assert "check subjects, bucket and prefix" in refusal(s3, tmp_path, prefix="HCP_900/")
    assert "There is no bucket" in refusal(s3, tmp_path, bucket="other")


def test_no_keys(s3, tmp_path, monkeypatch):
    assert "No keys for HCP in the profile 'lab'" in refusal(s3, tmp_path, profile="lab")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    # boto3's own search would ask here, as it would ask a cloud's metadata address.
    monkeypatch.setenv("AWS_CONTAINER_CREDENTIALS_FULL_URI", f"{s3.endpoint}/credentials")
    s3.requests.clear()
    assert "No keys for HCP in the environment or the profile 'hcp'" in refusal(s3, tmp_path)
    assert not s3.requests


@pytest.mark.parametrize(
    ("code", "refused", "cause"),
    [
        ("InvalidAccessKeyId", "", "unknown"),
        ("SignatureDoesNotMatch", "", "secret key"),
        ("AccessDenied", "/HCP_1200", "AccessDenied"),  # may list, may not read
    ],
)
def test_denied(s3, tmp_path, code, refused, cause):
    s3.put("100307", SCAN)
    s3.refusal = code, refused
    message = refusal(s3, tmp_path)
    assert "was denied to the keys in the environment" in message
    assert cause in message


def test_a_named_profile_wins_over_the_environment(s3, tmp_path):
    s3.put("100307", SCAN)
    credentials = Path(os.environ["AWS_SHARED_CREDENTIALS_FILE"])
    credentials.write_text("[lab]\naws_access_key_id = OFTHELAB\naws_secret_access_key = x\n")
    HCPCohort(**s3.settings, subjects=["100307"], profile="lab").entries(tmp_path)
    assert {request["by"].split("=")[1].split("/")[0] for request in s3.requests} == {"OFTHELAB"}
    credentials.write_text(f"aws_secret_access_key = {s3.keys[1]}\n")
    assert "Mend the AWS credentials file" in refusal(s3, tmp_path, profile="lab")


def test_a_server_that_is_down(s3, tmp_path, monkeypatch):
    monkeypatch.setattr("botocore.endpoint.time.sleep", lambda seconds: None)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        assert "connection to" in refusal(s3, tmp_path, endpoint=f"http://127.0.0.1:{deaf.getsockname()[1]}")


@pytest.mark.parametrize("size", [50_000, 9 * 2**20], ids=["in one part", "in several"])
def test_dropped_connections_are_survived(s3, tmp_path, size):
    scan = SCAN | {"Diffusion/data.nii.gz": random.Random(1).randbytes(size)}
    s3.put("100307", scan)
    s3.drops = 2
    assert fetch(s3, tmp_path) == list(scan.values())
    assert s3.drops == 0


def test_a_download_that_never_ends_leaves_no_image(s3, tmp_path):
    s3.put("100307", SCAN)
    s3.drops = 100
    with pytest.raises(InputError, match="connection to"):
        fetch(s3, tmp_path)
    assert s3.drops == 95
    assert not [path for path in tmp_path.rglob("*") if "dwi.nii" in path.name or "partial" in path.name]


def test_a_file_of_another_size_is_not_taken_for_whole(s3, tmp_path, monkeypatch):
    s3.put("100307", SCAN)
    monkeypatch.setattr("kqfold.sources.hcp_bucket._size", lambda *_: 60_000)
    with pytest.raises(InputError, match="has 60000 bytes in the bucket, but 7 arrived"):
        fetch(s3, tmp_path)
    assert [path.name for path in tmp_path.rglob("*") if path.is_file()] == ["bucket.json"]


@pytest.mark.parametrize("level", ["", "HCP_1200/"])
def test_a_folder_on_disk_with_a_family_table(tmp_path, touch, level):
    touch(*(f"hcp/{level}{subject}/T1w/{name}" for subject in ("100307", "100408") for name in SCAN))
    touch(f"hcp/{level}107220/T1w/T1w_acpc_dc.nii.gz", f"hcp/{level}README")
    (tmp_path / "restricted.csv").write_text("Subject,Family_ID\n100307,5_8\n100408,5_8\n107220,6_9\n123456,7_1\n")
    cohort = HCPCohort(source="hcp", folder=tmp_path / "hcp", participants=tmp_path / "restricted.csv")
    first, second = cohort.entries(tmp_path / "raw")
    assert not cohort.is_fetched()
    assert first.files.paths() == [tmp_path / f"hcp/{level}100307/T1w/{name}" for name in SCAN]
    assert first.family == second.family
    assert "107220: no diffusion data" in cohort.notes(tmp_path / "raw")[0]


@pytest.mark.parametrize(
    "text",
    [
        "100307\n100408\n",
        "\ufeff# chosen, for size\r\n100307 \r\n\r\nsub-100408  # retest\r\n",
        "100307 100408",
        '"100307", "100408"',
        "Subject\n100307\n100408",
        "Release;Subject\nQ1;100307\nQ3;100408\n",
    ],
)
def test_subjects_from_a_file(tmp_path, text):
    (tmp_path / "ids.txt").write_bytes(text.encode())
    cohort = HCPCohort(source="hcp", subjects=str(tmp_path / "ids.txt"))
    assert [entry.subject for entry in cohort.entries(tmp_path, offline=True)] == ["100307", "100408"]


def test_problems_come_together(tmp_path):
    (tmp_path / "families.csv").write_text("Subject,Family_ID\n100307,1\n")
    cohort = HCPCohort(source="hcp", subjects=["10030", "100408"], participants=tmp_path / "families.csv")
    with pytest.raises(InputError, match=r"names 10030, but an HCP ID has six digits.*\n.*no row for 10030, 100408"):
        cohort.entries(tmp_path, offline=True)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({}, "list the subjects"),
        ({"subjects": [1.5]}, "Put it in quotes"),
        ({"subjects": [100307, "sub-100307"]}, "listed twice"),
        ({"folder": "hcp", "keep_raw": False}, "remove keep_raw"),
        ({"subjects": [100307], "endpoint": "https://key:secret@s3.example.org"}, "no user name or keys"),
    ],
)
def test_bad_settings(settings, message):
    with pytest.raises(ValidationError, match=message):
        HCPCohort(source="hcp", **settings)


@pytest.mark.parametrize("place", ["default", "services", "AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3"])
def test_the_users_own_aws_endpoint_never_gets_hcps_keys(s3, monkeypatch, place):
    own = f"endpoint_url = {s3.endpoint}\n"
    files = {"default": f"[default]\n{own}", "services": f"[default]\nservices = own\n[services own]\ns3 =\n  {own}"}
    if place in files:
        Path(os.environ["AWS_CONFIG_FILE"]).write_text(files[place])
    else:
        monkeypatch.setenv(place, s3.endpoint)
    with _connection(HCPCohort(source="hcp", subjects=["100307"])) as client:  # it is made, and asks nothing
        assert client.meta.endpoint_url.endswith(".amazonaws.com")
