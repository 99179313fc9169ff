import resource
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

from kqfold.cli import app
from kqfold.data.images import write_image
from kqfold.errors import InputError
from kqfold.files import atomic_folder, explain_full_disk, write_arrays, write_text
from kqfold.physics.simulator.anatomy import brain_grid
from kqfold.training.checkpoint import Checkpoint

GRID, NOISE = brain_grid(voxel=5, slices=4), np.random.default_rng(0).random
WRITERS = {
    "text": lambda folder: write_text(folder / "a", "a" * 10_000),
    "arrays": lambda folder: write_arrays(folder / "a", a=NOISE(10_000)),
    "image": lambda folder: write_image(folder / "a.nii.gz", NOISE(GRID.shape), GRID),
    "checkpoint": lambda folder: Checkpoint(folder / "a", "key").save(torch.nn.Linear(50, 50), [], {}, []),
}


@pytest.mark.parametrize("writer", WRITERS)
def test_a_write_that_finds_no_room_names_the_folder_and_leaves_nothing(tmp_path, writer):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
    try:
        refused = pytest.raises(InputError, match=r"no room to write in \S+out/: ")
        with refused, explain_full_disk(), atomic_folder(tmp_path / "out") as folder:
            WRITERS[writer](folder)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert not list(tmp_path.iterdir())


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has /dev/full")
def test_a_command_ends_in_a_message_wherever_the_disk_fills(monkeypatch):
    monkeypatch.setattr(app, "app", lambda: Path("/dev/full").write_text("a"))
    with pytest.raises(SystemExit, match=r"^kqfold: There is no room .* No space left on device"):
        app.main()
