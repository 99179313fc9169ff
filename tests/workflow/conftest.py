import re
import select
import socket
import subprocess

import pytest
import yaml

from kqfold.cli.run import snakemake_command


@pytest.fixture
def snakemake(tmp_path):
    """Runs the workflow in the test's folder, and gives what it printed."""

    def run(*options):
        command = snakemake_command(["-c1", *map(str, options)])
        done = subprocess.run(command, cwd=tmp_path, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
        assert done.returncode == 0, done.stdout
        return done.stdout

    return run


@pytest.fixture
def planned_on_hcp(snakemake, tmp_path):
    """The jobs of each rule in a config's dry run on so many subjects, which must not touch the bucket."""

    def plan(config, subjects):
        (tmp_path / "hcp-subjects.txt").write_text("".join(f"{100000 + index}\n" for index in range(subjects)))
        with socket.create_server(("127.0.0.1", 0)) as bucket:
            endpoint = f"http://127.0.0.1:{bucket.getsockname()[1]}"
            (tmp_path / "local.yaml").write_text(yaml.safe_dump({"cohorts": {"hcp": {"endpoint": endpoint}}}))
            said = snakemake("--dry-run", "--quiet", "rules", "--configfile", config, "local.yaml")
            assert not select.select([bucket], [], [], 0)[0]
        return {rule: int(count) for rule, count in re.findall(r"^(\w+) +(\d+)$", said, re.MULTILINE)}

    return plan
