"""The methods that a config can name, and how it names them. Nothing here imports a method."""

import re
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, field_validator, model_validator

from kqfold.settings import Name, Settings
from kqfold.training.recipe import Optimiser, Precision

Size = Literal["small", "paper"]
Extra = Literal["structural", "fods", "noddi"]

# task -> the class in kqfold.methods.<task>.base that its methods extend
BASES = {"fod": "FodMethod", "classify": "Classifier", "upsample": "Upsampler"}

# task -> short name -> module:Class, the module being under kqfold.methods.<task>
METHODS = {
    "fod": {
        "csd": "csd:CSD",
        "smoothed-csd": "csd:SmoothedCSD",
        "joint": "joint:JointKQ",
        "kqnet": "kqnet.method:KQNet",
        "mvvs": "volterra:MVVSSphereConv",
        "mvc": "volterra:MVCSphereConv",
        "sphereconv": "volterra:SphereConvAlone",
        "s2-unet": "s2unet:S2UNet",
        "cnn-3d": "cnn3d:CNN3D",
        "fod-net": "fodnet:FODNet",
    },
    "classify": {
        "logistic": "logistic:LogEuclideanLogistic",
        "covariates": "covariates:CovariatesOnly",
        "mvc-net": "mvc_net:MVCNet",
        "mvvs-net": "mvvs_net:MVVSNet",
        "tangent-net": "tangent_net:TangentNet",
        "dti-manifoldnet": "dti_manifoldnet:DTIManifoldNet",
        "odf-manifoldnet": "odf_manifoldnet:ODFManifoldNet",
        "resnet-34": "resnet:ResNet34",
        "capsulenet": "capsulenet:CapsuleNet",
    },
    "upsample": {
        "lowres": "classical:Lowres",
        "sh": "classical:SHInterpolation",
        "kqnet": "kqnet:ShippedKQNet",
        "pccnn": "pccnn:PCCNN",
        "pccnn-bv": "pccnn:PCCNNBv",
        "pccnn-sp": "pccnn:PCCNNSp",
        "pccnn-bv-sp": "pccnn:PCCNNBvSp",
        "rcnn": "rcnn:RCNN",
        "qspace-cgan": "qspace_cgan:QSpaceCGAN",
        "sr-q-dl": "sr_q_dl:SRqDL",
        "fod-net": "fodnet:FODNet",
    },
}


# Methods with no network, whose jobs never ask for a GPU
CLASSICAL = ("csd", "smoothed-csd", "joint", "lowres", "sh", "logistic", "covariates")
# FOD methods that `apply` and `kqfold reconstruct` can run with no model folder. For kqnet that means SHIPPED.
UNTRAINED = ("kqnet", "csd", "smoothed-csd", "joint")
# What an upsampler needs of each scan beyond its signal. The Snakefile must know, and imports no method.
EXTRAS: dict[str, Extra] = {"qspace-cgan": "structural", "fod-net": "fods", "sr-q-dl": "noddi"}
SHIPPED = Path(__file__).parent / "fod" / "kqnet" / "shipped"


def locate(task: str, method: str) -> str:
    """The `module:Class` of a method, named either so or by its short name."""
    if method in METHODS[task]:
        return f"kqfold.methods.{task}.{METHODS[task][method]}"
    if re.fullmatch(r"\w+(\.\w+)*:\w+", method):
        return method
    raise ValueError(f"{method!r} is not a {task} method. Use one of {', '.join(METHODS[task])}, or module:Class")


def split_run(name: str) -> tuple[str, str]:
    """A method's first seed has its name, and the others names such as `mvvs+seed1`. This parts it from the suffix."""
    match = re.fullmatch(r"(.+)(\+seed\d+)", name)
    return (match[1], match[2]) if match else (name, "")


class MethodSettings(Settings):
    """One row of a study's table. In a config it may be the method's name alone."""

    method: str
    name: Name
    size: Size = "small"
    options: dict[str, Any] = {}
    start: Path | None = None  # a model folder whose weights training starts from; `shipped` is kqnet's
    seed: NonNegativeInt = 0
    needs: Extra | None = None  # for a user's own upsampler, what EXTRAS says of kqfold's
    # These replace the values in the method's own recipe.
    epochs: NonNegativeInt | None = None  # 0 scores the weights of `start` as they are
    batch: PositiveInt | None = None
    learning_rate: PositiveFloat | None = None
    optimiser: Optimiser | None = None
    weight_decay: NonNegativeFloat | None = None
    schedule: Literal["cosine", "constant"] | None = None
    precision: Precision | None = None

    @property
    def extra(self) -> Extra | None:
        """What this method needs of each scan beyond its signal, if it is an upsampler."""
        return EXTRAS.get(self.method, self.needs)

    def seeded(self, count: int) -> list[Self]:
        """This method with its own seed, then with the next ones."""
        seeds = range(self.seed + 1, self.seed + count)
        return [self, *(self.model_copy(update={"name": f"{self.name}+seed{seed}", "seed": seed}) for seed in seeds)]

    @field_validator("start")
    @classmethod
    def _find_shipped(cls, start: Path | None) -> Path | None:
        return SHIPPED if start == Path("shipped") else start

    @model_validator(mode="after")
    def _has_weights(self) -> Self:
        if self.epochs == 0 and not self.start:
            raise ValueError("epochs can be 0 only with the weights of `start`")
        return self

    @model_validator(mode="before")
    @classmethod
    def _name_after_method(cls, given: Any) -> Any:
        given = {"method": given} if isinstance(given, str) else given
        return {"name": str(given.get("method", "")).rpartition(":")[2], **given} if isinstance(given, dict) else given
