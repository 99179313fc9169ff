import os
from pathlib import Path

import pytest
from typer.testing import CliRunner

from kqfold import threads
from kqfold.cli.app import app

CHECKOUT = Path(__file__).resolve().parents[2]


@pytest.fixture
def passed_on(monkeypatch, tmp_path):
    """What Snakemake is given, after its Snakefile."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("SNAKEMAKE_PROFILE", raising=False)

    def run(*arguments):
        commands = []
        monkeypatch.setattr(os, "execv", lambda program, command: commands.append(command))
        assert CliRunner().invoke(app, ["run", *arguments]).exit_code == 0
        assert commands[0][1:5] == ["-P", "-m", "snakemake", f"--snakefile={CHECKOUT / 'Snakefile'}"]
        return commands[0][5:]

    return run


@pytest.mark.parametrize(
    "arguments",
    [["-c1", "-np"], ["-j", "2", "--configfile", "my study.yaml", "--", "all"], ["--cores=1", "--version"]],
)
def test_options_pass_through(passed_on, arguments):
    assert passed_on(*arguments) == arguments


@pytest.mark.parametrize("arguments", [["--help"], ["--cores", "1", "-h"]])
def test_the_help_fits_a_screen(arguments):
    shown = CliRunner().invoke(app, ["run", *arguments]).output
    assert "--configfile" in shown
    assert len(shown.splitlines()) < 30


def test_all_cores_by_default(passed_on):
    assert passed_on() == [f"--cores={threads.allocated()}"]
    assert passed_on("--config", "device=cuda") == [f"--cores={threads.allocated()}", "--config", "device=cuda"]


def test_bundled_files_serve_unless_the_user_has_their_own(passed_on):
    assert passed_on("--profile", "profiles/slurm") == ["--profile", str(CHECKOUT / "profiles/slurm")]
    assert passed_on("-c1", "--configfile=examples/hcp.yaml")[1] == f"--configfile={CHECKOUT / 'examples/hcp.yaml'}"
    Path("profiles/slurm").mkdir(parents=True)
    assert passed_on("--profile", "profiles/slurm") == ["--profile", "profiles/slurm"]
