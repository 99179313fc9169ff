"""What the quality step found in a scan, and its verdict."""

from dataclasses import dataclass
from typing import Any, Literal, Self

Verdict = Literal["sound", "corrected", "doubtful"]


@dataclass(frozen=True)
class Finding:
    """A fault. Volumes are the file's, and slices are along its slice axis; both count from 0."""

    fault: str
    mend: str | None = None  # what was done about it; None if it remains

    @property
    def is_mended(self) -> bool:
        return self.mend is not None

    def __str__(self) -> str:
        return f"{self.fault} {self.mend}" if self.mend else f"Warning: {self.fault}"


@dataclass(frozen=True)
class Quality:
    findings: tuple[Finding, ...]
    measures: dict[str, float | None]  # the columns of the quality table
    by_volume: dict[str, Any]  # what the report draws, for each of the file's volumes

    @property
    def verdict(self) -> Verdict:
        if not self.findings:
            return "sound"
        return "corrected" if all(finding.mend for finding in self.findings) else "doubtful"

    @property
    def lines(self) -> tuple[str, ...]:
        """For the user: the verdict, then each finding."""
        return (f"Scan quality: {self.verdict}.", *map(str, self.findings))

    def record(self) -> dict[str, Any]:
        """The entries of a JSON sidecar."""
        return {
            "Quality": {"verdict": self.verdict, **self.measures},
            "Findings": [{"fault": finding.fault, "mend": finding.mend} for finding in self.findings],
            "QualityByVolume": self.by_volume,
        }

    @classmethod
    def from_record(cls, sidecar: dict[str, Any]) -> Self:
        measures = {name: value for name, value in sidecar["Quality"].items() if name != "verdict"}
        return cls(tuple(Finding(**each) for each in sidecar["Findings"]), measures, sidecar["QualityByVolume"])
