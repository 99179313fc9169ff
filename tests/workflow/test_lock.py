import os
import socket
import subprocess

import pytest

from kqfold.provenance import write_json
from kqfold.workflow.lock import LOCKS, OWNER, release_if_dead


@pytest.mark.parametrize(
    ("here", "alive", "released"), [(True, False, True), (True, True, False), (False, False, False)]
)
def test_only_the_lock_of_a_dead_run_on_this_machine_is_released(tmp_path, monkeypatch, here, alive, released):
    monkeypatch.chdir(tmp_path)
    LOCKS.mkdir(parents=True)
    (LOCKS / "0.output.lock").touch()
    (half_written := tmp_path / "results/models/.partial-1").mkdir(parents=True)
    with subprocess.Popen(["true"]) as ended:
        pass
    write_json(OWNER, {"host": socket.gethostname() if here else "login2", "pid": os.getpid() if alive else ended.pid})
    release_if_dead()
    assert LOCKS.exists() == half_written.exists() != released
