"""The methods that a config can name, and how it names them. Nothing here imports a method."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, field_validator, model_validator

from kqfold.settings import Name, Settings
from kqfold.training.recipe import Optimiser, Precision

Size = Literal["small", "paper"]
Extra = Literal["structural", "fods", "noddi"]
Reads = Literal["tensors", "odfs", "covariates"]

# task -> the class in kqfold.methods.<task>.base that its methods extend
BASES = {"fod": "FodMethod", "classify": "Classifier", "upsample": "Upsampler"}
SHIPPED = Path(__file__).parent / "fod" / "kqnet" / "shipped"
DEFAULT_METHOD = "kqnet"  # of the commands, when they are given no model


@dataclass(frozen=True)
class MethodRecord:
    """What the workflow must know of a method to plan its jobs, which it does without importing the method."""

    location: str  # module:Class, the module being under kqfold.methods.<task>
    network: bool = True  # without one, its jobs ask for no GPU
    frozen: bool = False  # it runs its shipped weights as they are, so a study does not train it
    shipped: Path | None = None  # the model folder that comes with the package
    needs: Extra | None = None  # of an upsampler: what it needs of each scan beyond its signal
    other_shells: bool = True  # of an upsampler: whether it predicts shells that were not measured
    reads: Reads = "tensors"  # of a classifier

    @property
    def is_seeded(self) -> bool:
        """Whether another seed gives another model."""
        return self.network and not self.frozen


METHODS = {
    "fod": {
        "kqnet": MethodRecord("kqnet.method:KQNet", shipped=SHIPPED),
        "csd": MethodRecord("csd:CSD", network=False),
        "smoothed-csd": MethodRecord("csd:SmoothedCSD", network=False),
        "joint": MethodRecord("joint:JointKQ", network=False),
        "mvvs": MethodRecord("volterra:MVVSSphereConv"),
        "mvc": MethodRecord("volterra:MVCSphereConv"),
        "sphereconv": MethodRecord("volterra:SphereConvAlone"),
        "s2-unet": MethodRecord("s2unet:S2UNet"),
        "cnn-3d": MethodRecord("cnn3d:CNN3D"),
        "fod-net": MethodRecord("fodnet:FODNet"),
    },
    "classify": {
        "logistic": MethodRecord("logistic:LogEuclideanLogistic", network=False),
        "covariates": MethodRecord("covariates:CovariatesOnly", network=False, reads="covariates"),
        "mvc-net": MethodRecord("mvc_net:MVCNet"),
        "mvvs-net": MethodRecord("mvvs_net:MVVSNet"),
        "tangent-net": MethodRecord("tangent_net:TangentNet"),
        "dti-manifoldnet": MethodRecord("dti_manifoldnet:DTIManifoldNet"),
        "odf-manifoldnet": MethodRecord("odf_manifoldnet:ODFManifoldNet", reads="odfs"),
        "resnet-34": MethodRecord("resnet:ResNet34"),
        "capsulenet": MethodRecord("capsulenet:CapsuleNet"),
    },
    "upsample": {
        "lowres": MethodRecord("classical:Lowres", network=False),
        "sh": MethodRecord("classical:SHInterpolation", network=False),
        "kqnet": MethodRecord("kqnet:ShippedKQNet", frozen=True, shipped=SHIPPED, other_shells=False),
        "pccnn": MethodRecord("pccnn:PCCNN"),
        "pccnn-bv": MethodRecord("pccnn:PCCNNBv"),
        "pccnn-sp": MethodRecord("pccnn:PCCNNSp"),
        "pccnn-bv-sp": MethodRecord("pccnn:PCCNNBvSp"),
        "rcnn": MethodRecord("rcnn:RCNN"),
        "qspace-cgan": MethodRecord("qspace_cgan:QSpaceCGAN", needs="structural"),
        "sr-q-dl": MethodRecord("sr_q_dl:SRqDL", needs="noddi"),
        "fod-net": MethodRecord("fodnet:FODNet", needs="fods"),
    },
}


def method_record(task: str, method: str) -> MethodRecord:
    """The record of a method by its short name. A user's `module:Class` is taken for a network to be trained."""
    return METHODS[task].get(method) or MethodRecord(method)


def pretrained_or_classical() -> list[str]:
    """The FOD methods that `apply` and `kqfold reconstruct` can run by name, with no model folder of the user's."""
    return [name for name, record in METHODS["fod"].items() if record.shipped or not record.network]


def fod_model_folder(model: Path | str) -> Path | None:
    """The folder that a model's path, or a name of `pretrained_or_classical`, stands for. A classical one has none."""
    return METHODS["fod"][str(model)].shipped if model in pretrained_or_classical() else Path(model)


def locate(task: str, method: str) -> str:
    """The `module:Class` of a method, named either so or by its short name."""
    if method in METHODS[task]:
        return f"kqfold.methods.{task}.{METHODS[task][method].location}"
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
    needs: Extra | None = None  # for a user's own upsampler, in place of a MethodRecord's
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
        return method_record("upsample", self.method).needs or self.needs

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
