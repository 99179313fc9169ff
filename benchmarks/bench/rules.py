"""Each rule, in workflows that between them reach all. A rule's figures are those of its longest and largest jobs."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import yaml
from benchmarks.bench.session import KQFOLD, Result, Session

from kqfold.bundles.settings import Tracking
from kqfold.data.files import ScanFiles
from kqfold.data.read import read_header
from kqfold.provenance import read_json, write_json
from kqfold.tracts.settings import Atlas
from kqfold.workflow.folders import LOGS
from kqfold.workflow.job import TOOK

LEFT_OUT = {
    "download_hcp": "its time is the network's",
    "borrow_hcp": "its time is the network's",
    "download_hcp_structural": "its time is the network's",
    "download_mdt": "its time is the network's",
    "download": "it only names other rules' files",
    "ending": "it runs nothing",
    "all": "it only names other rules' files",
}
SUBJECT = "sub-1/dwi/sub-1"
CLASSIFIER = "results/studies/patients/models/all/tangent-net"
PREPROCESSED = f"results/cohorts/scan/{SUBJECT}_desc-preproc_dwi.nii.gz"
# Only the slower baselines of an upsample study would ask for these.
EXTRAS = f"results/work/studies/directions/scan/{SUBJECT}/extra/fods", "results/sourcedata/twin/sub-001_T1w.nii.gz"
MRTRIX_RESPONSES = f"results/work/mrtrix/scan/{SUBJECT}"


def cohort_config(folder: Path, atlas: Atlas) -> dict:
    """The rules whose time does not depend on a scan's size."""
    random = np.random.default_rng(0)
    nodes = [
        f"{subject},tract{tract},{node},{random.normal(1.4, 0.1):.3f},{random.normal(0.5, 0.05):.3f}\n"
        for subject, tract, node in np.ndindex(48, 20, 100)
    ]
    (folder / "nodes.csv").write_text("".join(["subjectID,tractID,nodeID,ad,rd\n", *nodes]))
    (folder / "subjects.csv").write_text("".join(["subject,group\n", *(f"{n},{'ab'[n % 2]}\n" for n in range(48))]))
    brief = {"task": "classify", "splits": ["cv"], "folds": 3, "repeats": 1, "shuffles": 0}
    disease = {"bundles": ["Right-M1"], "axon_loss": 0.4}
    return {
        "cohorts": {
            "clinic": {
                "source": "simulated",
                "subjects": 6,
                "protocol": {0: 1, 1000: 20},
                "voxel": 3,
                "disease": disease,
            },
            "pilot": {"source": "simulated", "subjects": 1, "protocol": {0: 4, 1000: 30, 2000: 30}, "slices": 3},
            "afq": {"source": "afq", "nodes": "nodes.csv", "subjects": "subjects.csv"},
        },
        "studies": {
            "patients": brief
            | {
                "cohort": "clinic",
                "atlas": atlas.model_dump(mode="json"),
                "methods": [{"method": "tangent-net", "epochs": 2}],
            },
            "tracked": brief
            | {"cohort": "clinic", "bundles": {"stand_in": True, "only": ["Right-M1"]}, "methods": ["logistic"]},
            "profiles": brief | {"cohort": "afq", "patients": "a", "methods": ["logistic"]},
        },
        "apply": {"scored": {"cohort": "afq", "model": "profiles/logistic"}},
        "stats": {"afq": {"profiles": "afq", "formula": "ad ~ group"}},
        "plan": {"pilot": {"cohort": "pilot", "tolerance": {"acc": 0.7}}},
        "pretrain": {"kqnet": {"blocks": 4, "steps": 4, "network": {"method": "kqnet", "epochs": 1, "batch": 2}}},
    }


def scan_cohort(folder: Path, files: ScanFiles, **more: object) -> dict:
    columns = {"subject": 1} | {key: path for key, path in files if path}
    (folder / "scan.tsv").write_text("\t".join(columns) + "\n" + "\t".join(map(str, columns.values())) + "\n")
    return {"source": "table", "table": "scan.tsv", **more}


def scan_config(folder: Path, files: ScanFiles, model: Path | str, atlas: Atlas, tracking: Tracking) -> dict:
    """Both studies train for a few steps on a simulated twin of the scan, and are scored on the scan itself."""
    grid, gradients = read_header(files)
    voxel, shell = round(float(np.cbrt(grid.voxel_size.prod())), 2), int(gradients.counts[1:].argmax()) + 1
    split = {"cohort": "twin", "test_cohort": "scan", "split": {"validation": 0}}
    return {
        "cohorts": {
            "scan": scan_cohort(folder, files),
            "twin": {"source": "simulated", "subjects": 1, "like": "scan", "voxel": voxel},
        },
        "studies": {
            "fods": split
            | {"task": "fod", "samplings": [{"rate": 0.25}], "methods": [{"method": "mvvs", "epochs": 1}]},
            "directions": split
            | {
                "task": "upsample",
                "input_shells": [round(gradients.shells[shell])],
                "modes": ["multi-shell"],
                "directions": [6],
                "train_directions": [6, 10],
                "steps": 8,
                "scoring": {"slices": 1},
                "methods": [{"method": "pccnn-bv", "epochs": 1}],
            },
        },
        "apply": {
            "fods": {"cohort": "scan", "model": "kqnet"},
            "directions": {
                "cohort": "scan",
                "model": "directions/sh",
                "targets": {"directions": int(gradients.counts[shell]) + 6},
            },
            "patients": {"cohort": "scan", "model": str(model)},
            "smatt": {"cohort": "scan", "tracts": atlas.model_dump(mode="json")},
            "bundles": {"cohort": "scan", "bundles": tracking.model_dump(mode="json")},
        },
    }


def raw_config(folder: Path, files: ScanFiles) -> dict:
    return {"cohorts": {"scan": scan_cohort(folder, files, state="raw", preprocess=["denoise", "gibbs", "motion"])}}


def workflow(session: Session, part: str, scan: str, config: dict, *targets: str) -> None:
    """Run one job at a time. Each log ends with what its job took, so a stopped workflow goes on from there."""
    folder = session.scratch(scan, part)
    (folder / "config.yaml").write_text(yaml.safe_dump(config | {"training_threads": session.threads}))
    alone = ["--resources", "turn=1", "--default-resources", "turn=1"]
    command = [KQFOLD, "run", *targets, f"--cores={session.threads}", "--rerun-triggers=mtime", *alone]
    whole = session.run(f"{part}, {scan}", command, folder)
    results: dict[str, Result] = {}
    for log in (folder / LOGS).rglob("*.log"):
        job = json.loads(log.read_text().rpartition(TOOK)[2])
        row, used = f"rule {job['rule']}", (job["seconds"], job["processor_seconds"], job["peak_mb"] / 1000)
        jobs = [Result(*used, whole.crowded, job["mem_mb"] / 1000), *filter(None, [results.get(row)])]
        longest, largest = (max(jobs, key=lambda job, key=key: getattr(job, key)) for key in ("processor", "gigabytes"))
        results[row] = replace(longest, gigabytes=largest.gigabytes, requested=largest.requested)
    session.keep(part, scan, results)


def studies(session: Session, scan: str = "small") -> None:
    if not session.file("studies", scan).exists():
        workflow(session, "studies", scan, cohort_config(session.scratch(scan, "studies"), session.atlas(scan)))


def classifier(session: Session, scan: str) -> Path:
    """The one that `studies` trained, pointed at an atlas to which this scan will register."""
    studies(session)
    folder = session.scratch(scan) / "classifier"
    if not folder.exists():
        description = read_json(
            shutil.copytree(session.scratch("small", "studies") / CLASSIFIER, folder) / "model.json"
        )
        description["facts"]["atlas_settings"] = session.atlas(scan)
        write_json(folder / "model.json", description)
    return folder


def rules(session: Session, scan: str) -> None:
    if not session.file("rules", scan).exists():
        config = scan_config(
            session.scratch(scan, "rules"),
            session.scan(scan),
            classifier(session, scan),
            session.atlas(scan),
            session.tracking(scan),
        )
        workflow(session, "rules", scan, config, "all", *EXTRAS)


def preprocess(session: Session, scan: str) -> None:
    if not session.file("preprocess", scan).exists():
        folder = session.scratch(scan, "preprocess")
        workflow(session, "preprocess", scan, raw_config(folder, session.scan(scan)), PREPROCESSED)
        shutil.rmtree(folder)


def mrtrix(session: Session, scan: str) -> None:
    if not session.file("mrtrix", scan).exists():
        config = {"cohorts": {"scan": scan_cohort(session.scratch(scan, "mrtrix"), session.scan(scan))}}
        workflow(session, "mrtrix", scan, config, MRTRIX_RESPONSES)
