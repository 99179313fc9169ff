"""Time kqfold's commands and rules, and its ratios to its peers. See docs/speed.md.

Results are kept as they come, and a second run measures only what is missing. It needs Linux, and MRtrix3 for the
parts peers, mrtrix and kernels:csd,denoise.
"""

import argparse
import os
import shutil
import subprocess
import sys
from pathlib import Path

from benchmarks.bench import commands, growth, peers, ratios, rules, table, waits
from benchmarks.bench.scans import SCANS
from benchmarks.bench.session import KQFOLD, Failed, Session

from kqfold import threads
from kqfold.data.files import ScanFiles
from kqfold.errors import InputError
from kqfold.tracts.settings import Atlas

# What holds each library to the instructions of a processor with AVX2 alone.
AVX2 = {
    "NUMBA_CPU_NAME": "haswell",
    "NUMBA_CPU_FEATURES": "+avx,+avx2,+fma,+bmi,+bmi2,+f16c,+sse4.2,+popcnt",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "ATEN_CPU_CAPABILITY": "avx2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "OPENBLAS_CORETYPE": "Haswell",
    "NPY_ENABLE_CPU_FEATURES": "X86_V3",
}
SIZES = ("small", "odd", "real", "hcp")
# Each part's function, and what it is run on unless told otherwise.
PARTS = {
    "kernels": (ratios.kernels, ratios.SCRIPTS),
    "peers": (peers.peers, tuple(peers.PEERS)),
    "commands": (commands.commands, (*SIZES, "hcp-short", "hcp-tenth", "hcp-third")),
    "python": (commands.python, SIZES),
    "first": (waits.first, ("odd", "real")),
    "apply": (waits.apply, ("slab", "small")),
    "rules": (rules.rules, SIZES),
    "preprocess": (rules.preprocess, SIZES),
    "mrtrix": (rules.mrtrix, SIZES),
    "studies": (rules.studies, ("small",)),
    "growth": (growth.growth, ("hcp",)),
}


def steps(text: str) -> list[tuple[str, str]]:
    part, _, chosen = text.partition(":")
    if part not in PARTS:
        raise argparse.ArgumentTypeError(f"{part!r} is not one of {', '.join(PARTS)}")
    usual = PARTS[part][1]
    brains = [name for name in ("real", *SCANS) if name != "slab"]
    possible = usual if part in ("kernels", "peers", "studies") else list(SCANS) if part == "apply" else brains
    if unknown := [name for name in chosen.split(",") if chosen and name not in possible]:
        raise argparse.ArgumentTypeError(f"{part} takes {', '.join(possible)}, not {unknown[0]!r}")
    return [(part, name) for name in (chosen.split(",") if chosen else usual)]


def unmeasured(session: Session, rows: dict) -> list[str]:
    listed = subprocess.check_output([KQFOLD, "run", "--list-rules"], cwd=session.scratch(), text=True).split()
    return [rule for rule in listed if f"rule {rule}" not in rows and rule not in rules.LEFT_OUT]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.bench", description=__doc__)
    parser.add_argument("parts", nargs="*", type=steps, metavar="PART[:SCAN,...]", help=f"of {', '.join(PARTS)}")
    parser.add_argument("--real", type=Path, metavar="DWI", help="a real whole-brain scan, with its table beside it")
    parser.add_argument("--atlas", type=Path, metavar="DIR", help="SMATT's masks, for the real scan")
    parser.add_argument("--template", type=Path, metavar="FA", help="an FA template, for the real scan")
    parser.add_argument("--hcp1065", type=Path, metavar="DIR", help="for the real scan. Default: it is downloaded")
    parser.add_argument("--folder", type=Path, default=Path("results/bench"), help="for scans, scratch and results")
    parser.add_argument("--threads", type=int, default=threads.available())
    parser.add_argument("--share", type=float, default=1.0, help="of the work that dwi2fod and tckgen are given")
    parser.add_argument("--avx2", action="store_true", help="use neither AVX-512 nor bfloat16")
    parser.add_argument("--again", action="store_true", help="measure these parts afresh")
    args = parser.parse_args()
    if not (0 < args.share <= 1 and 0 < args.threads <= threads.allocated()):
        parser.error(f"--share is above 0 and at most 1, and --threads from 1 to {threads.allocated()}")
    threads.limit(args.threads)
    if args.real and not (args.atlas and args.template):
        parser.error("--real needs --atlas and --template: see docs/tracts.md")
    atlas = Atlas(folder=args.atlas, template=args.template).absolute()
    real = (ScanFiles(dwi=args.real.absolute()).found(), atlas) if args.real else None
    hcp1065 = args.hcp1065 and args.hcp1065.absolute()
    session = Session(args.folder.absolute(), args.threads, real, args.share, hcp1065, args.avx2)
    os.environ.update(AVX2 if args.avx2 else {})

    problems = []
    for part, name in (step for chosen in args.parts or map(steps, PARTS) for step in chosen):
        if name == "real" and not real:
            print(f"{part}:real is left out, for want of --real DWI.", file=sys.stderr)
            continue
        if args.again:
            session.file(part, name).unlink(missing_ok=True)
            shutil.rmtree(session.scratch(name, part))
        try:
            PARTS[part][0](session, name)
        except Failed as error:
            problems.append(str(error))
            print(error, file=sys.stderr)

    rows = table.cells(session.results(), list(PARTS))
    print(table.table(rows, ["kernels", "slab", *PARTS["commands"][1]]))
    print("Left out: " + "; ".join(f"{rule} ({why})" for rule, why in rules.LEFT_OUT.items()) + ".")
    if missing := unmeasured(session, rows):
        print(f"Rules not measured: {', '.join(missing)}.")
    if missed := table.missed(rows):
        print("Targets missed:", *missed, sep="\n- ")
    if problems := problems + table.problems(rows):
        sys.exit("\n".join(problems))


if __name__ == "__main__":
    try:
        main()
    except InputError as error:
        sys.exit(f"bench: {error}")
