"""How much of k-q space an undersampled scan measures."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from kqfold.settings import Settings

Share = Annotated[float, Field(gt=0, le=1)]


class Scheme(Settings):
    """In a config it may be the rate alone: `0.11` or `11%`."""

    rate: Share | None = None  # of all k-q samples
    q_rate: Share | None = None  # of the volumes; by default the square root of `rate`. k-space makes up the rest.
    volumes: dict[NonNegativeInt, PositiveInt] | None = None  # {b: count}, in place of q_rate
    masks: Literal["shared", "per-volume"] = "shared"
    pattern: Literal["points", "lines"] = "points"
    power: PositiveFloat = 4.0  # of the density's fall from the centre of k-space
    seed: NonNegativeInt = 0

    @model_validator(mode="before")
    @classmethod
    def _read_rate(cls, given: Any) -> Any:
        given = {"rate": given} if isinstance(given, int | float | str) else given
        if isinstance(given, dict) and isinstance(rate := given.get("rate"), str) and rate.endswith("%"):
            return given | {"rate": float(rate[:-1]) / 100}
        return given

    @model_validator(mode="after")
    def _is_possible(self) -> Self:
        if not (self.rate or self.q_rate or self.volumes):
            raise ValueError("give rate, q_rate or volumes")
        if self.q_rate and self.volumes:
            raise ValueError("give q_rate or volumes, not both")
        if self.rate and self.q_rate and self.q_rate < self.rate:
            raise ValueError(f"q_rate {self.q_rate} is below rate {self.rate}, which counts k and q together")
        return self

    @property
    def name(self) -> str:
        """`11pct`, `7pct-per-volume`, `1b0-10b1000`: what differs from the defaults, fit for a folder's name."""
        parts = [f"{self.rate * 100:g}pct"] if self.rate else []
        parts += [f"q{self.q_rate * 100:g}pct"] if self.q_rate else []
        parts += [f"{count}b{b}" for b, count in sorted((self.volumes or {}).items())]
        for key, value in self.model_dump(include={"masks", "pattern", "power", "seed"}, exclude_defaults=True).items():
            parts.append(value if isinstance(value, str) else f"{key}{value:g}")
        return "-".join(parts).replace(".", "_")
