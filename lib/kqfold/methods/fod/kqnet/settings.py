"""The settings of a training on simulation alone."""

from pydantic import NonNegativeInt, PositiveInt, field_validator

from kqfold.methods.registry import MethodSettings
from kqfold.settings import Settings

SHARD = 50  # blocks that one job makes


class Pretraining(Settings):
    """kqnet for any protocol. `network` is written as one of a study's methods, with its epochs, batch and options."""

    blocks: PositiveInt  # of simulated tissue, each 24 x 24 x 8 voxels
    steps: PositiveInt  # in each epoch
    twins: NonNegativeInt = 0  # lesion pairs: examples of a batch that come again with part of one bundle lost
    seed: NonNegativeInt = 0
    network: MethodSettings = MethodSettings.model_validate("kqnet")

    @field_validator("network")
    @classmethod
    def _is_kqnet(cls, network: MethodSettings) -> MethodSettings:
        if network.method != "kqnet":
            raise ValueError("only kqnet can be trained for any protocol")
        return network

    @property
    def shards(self) -> list[int]:
        """The blocks in each shard. The first shard is for validation."""
        return [min(self.blocks, SHARD // 2), *(min(SHARD, left) for left in range(self.blocks, 0, -SHARD))]
