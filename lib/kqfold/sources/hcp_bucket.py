"""Asking HCP's bucket what it holds, and downloading from it.

No message here quotes a server or a library: their errors can echo the access key.
"""

import os
import shutil
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import Any

import boto3
import botocore.session
from boto3.exceptions import Boto3Error
from boto3.s3.transfer import TransferConfig
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError, ConfigParseError, ProfileNotFound

from kqfold.errors import InputError
from kqfold.files import atomic_path
from kqfold.sources.hcp_layout import DIFFUSION, PLACES, Bucket, Holding, holding

_KEYS = ("aws_access_key_id", "aws_secret_access_key", "aws_session_token")
_GET_KEYS = "HCP issues keys at balsa.wustl.edu to those who accept its data use terms"
_DENIALS = {
    "InvalidAccessKeyId": "the access key is unknown, or has been replaced",
    "SignatureDoesNotMatch": "the secret key does not belong to the access key",
}
_CONNECTIONS = 16
_ATTEMPTS = 5


def list_holdings(bucket: Bucket, subjects: list[str]) -> dict[str, Holding]:
    """What the bucket holds of each subject. Raises if the keys could not download it."""
    with _connection(bucket) as s3:

        def keys(prefix: str, most: int) -> list[dict[str, Any]]:
            listing = s3.list_objects_v2(Bucket=bucket.bucket, Prefix=prefix, MaxKeys=most, Delimiter="/")
            return [item for item in listing.get("Contents", []) if item["Size"]] + listing.get("CommonPrefixes", [])

        def ask(subject: str) -> Holding:
            files = keys(f"{bucket.key(subject)}{DIFFUSION}/", 1000)
            if not files and not keys(bucket.key(subject), 10):
                return "absent"
            return holding([PurePosixPath(item.get("Key", "")).name for item in files])

        first = ask(subjects[0])  # alone, so that bad keys are tried once
        with ThreadPoolExecutor(_CONNECTIONS) as pool:
            holdings = dict(zip(subjects, [first, *pool.map(ask, subjects[1:])], strict=True))
        if subject := next((subject for subject in subjects if holdings[subject] == "whole"), None):
            _size(s3, bucket, bucket.key(subject, "dwi"))  # the right to list is not the right to read
    return holdings


def fetch_subject(bucket: Bucket, subject: str, **files: Path) -> None:
    """Download a subject's files, by their kind in PLACES, into a folder of their own. Each appears when whole."""
    for leftover in next(iter(files.values())).parent.glob(".partial-*"):  # a killed download's, perhaps a gigabyte
        shutil.rmtree(leftover)
    # In parts, each tried again if its connection drops. The other transfer client probes for a cloud machine.
    transfer = TransferConfig(num_download_attempts=_ATTEMPTS, preferred_transfer_client="classic")
    with _connection(bucket, subject, "diffusion data" if "dwi" in files else "T1 or T2 image") as s3:
        for kind in (kind for kind in PLACES if kind in files):
            key = bucket.key(subject, kind)
            size = _size(s3, bucket, key)
            with atomic_path(files[kind]) as partial:
                s3.download_file(bucket.bucket, key, str(partial), Config=transfer)
                if (received := partial.stat().st_size) != size:
                    raise InputError(f"{key} has {size} bytes in the bucket, but {received} arrived. Run again.")


def _size(s3: Any, bucket: Bucket, key: str) -> int:
    """By reading one byte: a refused GET says why, where a refused HEAD says only 403."""
    answer = s3.get_object(Bucket=bucket.bucket, Key=key, Range="bytes=0-0")
    answer["Body"].close()
    return int(answer["ContentRange"].rpartition("/")[2])


def _credentials(profile: str | None) -> tuple[dict[str, str], str]:
    """The keys, and where they came from. boto3's own search would end at a cloud metadata address."""
    name = profile or os.environ.get("AWS_PROFILE") or "hcp"
    places = {} if profile else {"the environment": {key: os.environ.get(key.upper()) for key in _KEYS}}
    places[f"the profile '{name}'"] = botocore.session.Session().full_config["profiles"].get(name, {})
    for place, stored in places.items():
        keys = {key: "".join(value.split()) for key in _KEYS if (value := stored.get(key))}
        if _KEYS[0] in keys and _KEYS[1] in keys:
            return keys, place
    raise InputError(
        f"No keys for HCP in {' or '.join(places)}. {_GET_KEYS}. Store them with `aws configure --profile {name}`"
        + ("." if profile else ", or set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY.")
    )


@contextmanager
def _connection(bucket: Bucket, subject: str = "", wanted: str = "diffusion data") -> Iterator[Any]:
    """An S3 client whose failures become one message each."""
    config = Config(
        defaults_mode="standard",  # "auto" asks the metadata address for the region
        retries={"mode": "standard", "total_max_attempts": _ATTEMPTS},
        ignore_configured_endpoint_urls=True,  # the user's AWS settings are for other stores, which get no HCP keys
        connect_timeout=15,
        max_pool_connections=_CONNECTIONS,
    )
    try:
        keys, place = _credentials(bucket.profile)
        yield boto3.Session(region_name="us-east-1", **keys).client("s3", endpoint_url=bucket.endpoint, config=config)
    except (ConfigParseError, ProfileNotFound) as error:  # these name only a file or a profile
        raise InputError(f"{error}. Mend the AWS credentials file, or unset AWS_PROFILE.") from None
    except ClientError as error:
        raise InputError(_refusal(error.response, bucket, subject, wanted, place)) from None
    except (BotoCoreError, Boto3Error) as error:
        raise InputError(
            f"The connection to {bucket.address} failed, in {_ATTEMPTS} attempts ({type(error).__name__}). "
            "Check the network and endpoint, and run again: finished downloads are kept."
        ) from None


def _refusal(response: dict[str, Any], bucket: Bucket, subject: str, wanted: str, place: str) -> str:
    code = response["Error"].get("Code")
    if code == "NoSuchBucket":
        return f"There is no bucket at {bucket.address}. Check bucket and endpoint."
    if code in ("NoSuchKey", "404"):
        return f"Subject {subject} has no {wanted} in {bucket.address}. Remove it from subjects."
    if response["ResponseMetadata"].get("HTTPStatusCode") in (401, 403):
        cause = _DENIALS.get(code, f"the server says {code}")
        return f"Access to {bucket.address} was denied to the keys in {place}: {cause}. {_GET_KEYS}; no others will do."
    return f"{bucket.address} answered with the error {code}. Check the cohort's settings, or run again later."
