"""The methods that a config can name, and how it names them. Nothing here imports a method."""

import re
from pathlib import Path
from typing import Any, Literal

from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from kqfold.settings import Name, Settings

Size = Literal["small", "paper"]

# task -> short name -> module:Class, the module being under kqfold.methods.<task>
METHODS = {
    "fod": {
        "csd": "csd:CSD",
        "smoothed-csd": "csd:SmoothedCSD",
        "mvvs": "volterra:MVVSSphereConv",
        "mvc": "volterra:MVCSphereConv",
        "sphereconv": "volterra:SphereConvAlone",
    },
    "classify": {
        "logistic": "logistic:LogEuclideanLogistic",
        "covariates": "covariates:CovariatesOnly",
        "mvc-net": "mvc_net:MVCNet",
        "mvvs-net": "mvvs_net:MVVSNet",
        "tangent-net": "tangent_net:TangentNet",
        "dti-manifoldnet": "dti_manifoldnet:DTIManifoldNet",
        "odf-manifoldnet": "odf_manifoldnet:ODFManifoldNet",
    },
    "upsample": {
        "lowres": "classical:Lowres",
        "sh": "classical:SHInterpolation",
        "pccnn": "pccnn:PCCNN",
        "pccnn-bv": "pccnn:PCCNNBv",
        "pccnn-sp": "pccnn:PCCNNSp",
        "pccnn-bv-sp": "pccnn:PCCNNBvSp",
    },
}


def locate(task: str, method: str) -> str:
    """The `module:Class` of a method, named either so or by its short name."""
    if method in METHODS[task]:
        return f"kqfold.methods.{task}.{METHODS[task][method]}"
    if re.fullmatch(r"\w+(\.\w+)*:\w+", method):
        return method
    raise ValueError(f"{method!r} is not a {task} method. Use one of {', '.join(METHODS[task])}, or module:Class")


class MethodSettings(Settings):
    """One row of a study's table. In a config it may be the method's name alone."""

    method: str
    name: Name
    size: Size = "small"
    options: dict[str, Any] = {}
    start: Path | None = None  # a model folder whose weights training starts from
    seed: NonNegativeInt = 0
    # These replace the values in the method's own recipe.
    epochs: PositiveInt | None = None
    batch: PositiveInt | None = None
    learning_rate: PositiveFloat | None = None
    weight_decay: NonNegativeFloat | None = None
    schedule: Literal["cosine", "constant"] | None = None

    @model_validator(mode="before")
    @classmethod
    def _name_after_method(cls, given: Any) -> Any:
        given = {"method": given} if isinstance(given, str) else given
        return {"name": str(given.get("method", "")).rpartition(":")[2], **given} if isinstance(given, dict) else given
