"""Where HCP keeps a subject's scans."""

from collections.abc import Collection
from typing import Literal
from urllib.parse import urlsplit

from pydantic import Field, field_validator

from kqfold.settings import Settings

DIFFUSION = "T1w/Diffusion"
NAMES = {"bval": "bvals", "bvec": "bvecs", "mask": "nodif_brain_mask.nii.gz", "dwi": "data.nii.gz"}  # smallest first
# Bias-corrected, at 0.7 mm, and in the same space as the diffusion scan
STRUCTURAL = {"t1w": "T1w/T1w_acpc_dc_restore.nii.gz", "t2w": "T1w/T2w_acpc_dc_restore.nii.gz"}
PLACES = {kind: f"{DIFFUSION}/{name}" for kind, name in NAMES.items()} | STRUCTURAL

Holding = Literal["whole", "incomplete", "no diffusion", "absent"]


class Bucket(Settings):
    """Keys are no setting: a config is copied into logs and results."""

    bucket: str = Field("hcp-openaccess", pattern=r"^[A-Za-z0-9._-]{3,255}$")
    prefix: str = "HCP_1200"
    profile: str | None = None  # of ~/.aws/credentials. Default: the environment's keys, then AWS_PROFILE, then hcp
    endpoint: str | None = None  # an S3 server other than Amazon's

    @field_validator("prefix")
    @classmethod
    def _without_slashes(cls, prefix: str) -> str:
        return prefix.strip("/")

    @field_validator("endpoint")
    @classmethod
    def _is_plain_url(cls, endpoint: str | None) -> str | None:
        if endpoint is None:
            return None
        parts = urlsplit(endpoint)
        if parts.scheme not in ("http", "https") or not parts.hostname or "@" in parts.netloc or parts.query:
            raise ValueError("give a URL such as https://s3.example.org, with no user name or keys in it")
        return endpoint.rstrip("/")

    @property
    def address(self) -> str:
        """The bucket and prefix as a URL."""
        return f"{self.endpoint or 's3:/'}/{self.bucket}/{self.prefix}"

    def key(self, subject: str, kind: str = "") -> str:
        """The start of a subject's keys, or the key of one of its PLACES."""
        return f"{self.prefix}/{subject}/".lstrip("/") + (kind and PLACES[kind])


def holding(names: Collection[str]) -> Holding:
    """What a subject with these files in its diffusion folder has."""
    if NAMES["dwi"] not in names:
        return "no diffusion"
    return "whole" if all(name in names for name in NAMES.values()) else "incomplete"
