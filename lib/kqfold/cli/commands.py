"""Each command's options. A command imports its stage only when it runs, so that `--help` is quick."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from kqfold import threads as thread_limits
from kqfold.bundles.settings import Tracking
from kqfold.cli.options import Device, Out, Threads, Trusted, from_options, say, scan_command
from kqfold.data.files import Reading, ScanFiles
from kqfold.errors import InputError
from kqfold.methods.registry import DEFAULT_METHOD
from kqfold.methods.trust import trust
from kqfold.planning.settings import SLICES, Planning
from kqfold.provenance import is_simulated
from kqfold.statistics.settings import Analysis
from kqfold.studies.upsample.targets import DIRECTIONS, MAX_DIRECTIONS, Targets
from kqfold.tracts.settings import Atlas

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)

AtlasFolder = Annotated[
    Path | None, typer.Option(metavar="DIR", help="A folder of the 12 SMATT masks. Default: they are downloaded.")
]
Template = Annotated[
    Path | None, typer.Option(metavar="FA", help="An FA template in FSL's MNI152 space. Default: FMRIB58, downloaded.")
]
ResponseFolder = Annotated[
    Path | None, typer.Option(help="A folder of {wm,gm,csf}_response.txt. Default: estimated from the scan.")
]


@app.command()
@scan_command
def reconstruct(
    files: ScanFiles,
    reading: Reading,
    out: Out,
    model: Annotated[
        str, typer.Option(metavar="DIR", help="A model folder from an fod study, or kqnet for the shipped weights.")
    ] = DEFAULT_METHOD,
    responses: ResponseFolder = None,
    normalise: Annotated[
        bool | None,
        typer.Option(help="Divide out gain and bias field. Default: only with responses that are not the scan's own."),
    ] = None,
    device: Device = "cpu",
    trusted: Trusted = None,
) -> None:
    """Fibre orientation distributions from a short scan, with a confidence map and a report. Needs no training."""
    from kqfold.stages.reconstruct import reconstruct

    trust(trusted or ())
    say(reconstruct(files, out, reading, model, responses, device, normalise))
    say([f"Wrote {out / 'wm_fod.nii.gz'} and {out / 'report.html'}"])


@app.command()
@scan_command
def bundles(
    files: ScanFiles,
    reading: Reading,
    out: Out,
    atlas: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR", help="HCP1065's files, your own .tck files, or SMATT's masks. Default: downloaded."
        ),
    ] = None,
    only: Annotated[
        list[str] | None,
        typer.Option(metavar="NAMES", help="Bundles to track, joined by commas, or all. Default: the major ones."),
    ] = None,
    template: Annotated[
        Path | None, typer.Option(metavar="FA", help="An FA template in the space of your .tck files, or of SMATT.")
    ] = None,
    model: Annotated[
        str, typer.Option(metavar="DIR", help="What gives the FODs: a model folder, kqnet or csd.")
    ] = DEFAULT_METHOD,
    stand_in: Annotated[bool, typer.Option(help="Use the simulator's bundles, for a scan of kqfold simulate.")] = False,
    seed: Annotated[int, typer.Option(min=0, help="Of the random numbers.")] = 0,
    vtk: Annotated[bool, typer.Option(help="Write each bundle as .vtk too, for 3D Slicer.")] = False,
    device: Device = "cpu",
    trusted: Trusted = None,
) -> None:
    """The subject's own bundles, tracked under an atlas's guidance, and a table of their measures."""
    from kqfold.stages.bundles import bundles

    trust(trusted or ())
    names = [name for name in only or () if name.strip(", ")] or None
    tracking = from_options(
        Tracking, atlas=atlas, template=template, only=names, stand_in=stand_in, model=model, seed=seed
    )
    if stand_in and not is_simulated(files.dwi):
        raise InputError(f"--stand-in is for simulated scans, and no JSON file beside {files.dwi} says that it is one.")
    say(bundles(files, out, reading, tracking, device, vtk))
    say([f"Wrote {out / 'bundles.tsv'} and {out / 'report.html'}"])


@app.command()
@scan_command
def plan(
    files: ScanFiles,
    reading: Reading,
    out: Out,
    tolerance: Annotated[
        list[str] | None, typer.Option(metavar="SCORE=LIMIT", help="What is acceptable, such as fa_error=0.05,acc=0.7.")
    ] = None,
    tr: Annotated[float | None, typer.Option(help="Seconds a volume. Default: from the JSON file beside DWI.")] = None,
    directions: Annotated[
        list[str] | None, typer.Option(metavar="N,N", help="Numbers to try. Default: 6 to 90, as the scan allows.")
    ] = None,
    k_rates: Annotated[
        list[str] | None, typer.Option(metavar="R,R", help="Shares of k-space to try, or none. Default: 0.5,0.25.")
    ] = None,
    protocols: Annotated[
        list[str] | None, typer.Option(metavar="NAMES", help="Try just these, such as 20b1000,10b1000-20b2000.")
    ] = None,
    model: Annotated[
        list[str] | None,
        typer.Option(metavar="DIR", help="A model folder or a method. May be repeated. Default: kqnet and csd."),
    ] = None,
    slices: Annotated[int, typer.Option(help="To score, about the centrum semiovale. With bundles, all.")] = SLICES,
    bundles: Annotated[bool, typer.Option(help="Score tract means too. Downloads the atlas, unless given.")] = False,
    atlas: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Score the tract means of this atlas, as for kqfold bundles.")
    ] = None,
    only: Annotated[list[str] | None, typer.Option(metavar="NAMES", help="Score the means of these bundles.")] = None,
    template: Annotated[Path | None, typer.Option(metavar="FA", help="An FA template for the atlas.")] = None,
    device: Device = "cpu",
    trusted: Trusted = None,
) -> None:
    """How short a scan can be: the errors of shorter protocols, cut from one dense scan. Needs no training."""
    tracking = {"atlas": atlas, "template": template, "only": only or None}
    given = {"tolerance": tolerance, "directions": directions, "k_rates": k_rates, "protocols": protocols}
    given = {key: value for key, value in (given | {"methods": model}).items() if value}
    wanted = tracking if bundles or any(tracking.values()) else None
    planning = from_options(Planning, **given, tr=tr, slices=slices, bundles=wanted)
    from kqfold.stages.planning import plan

    trust(trusted or ())
    say(plan(files, out, reading, planning, device))
    say([f"Wrote {out / 'protocols.tsv'} and {out / 'report.html'}"])


@app.command()
@scan_command
def preprocess(
    files: ScanFiles,
    reading: Reading,
    out: Out,
    denoise: Annotated[bool, typer.Option(help="Denoise by MP-PCA first. It needs 12 volumes.")] = False,
    gibbs: Annotated[bool, typer.Option(help="Remove Gibbs ringing. It needs full Fourier data.")] = False,
) -> None:
    """Check a raw scan, and write it corrected for motion, eddy currents, outliers and gain, for other tools."""
    from kqfold.stages.preprocess import preprocess

    say(preprocess(files, out, reading, ["denoise"] * denoise + ["gibbs"] * gibbs))
    say([f"Wrote {out / 'dwi.nii.gz'} and {out / 'report.html'}"])


@app.command()
@scan_command
def fod(
    files: ScanFiles,
    reading: Reading,
    out: Out,
    backend: Annotated[
        Literal["builtin", "mrtrix"], typer.Option(help="Whose solver and responses to use.")
    ] = "builtin",
    responses: ResponseFolder = None,
) -> None:
    """Fibre orientation distributions by MSMT-CSD, in MRtrix3's basis and world axes."""
    from kqfold.stages.fod import fod

    say(fod(files, out, reading, backend, responses))
    say([f"Wrote {out / 'wm_fod.nii.gz'}"])


@app.command()
@scan_command
def upsample(
    files: ScanFiles,
    reading: Reading,
    out: Out,
    model: Annotated[
        Path | None, typer.Option(help="A model folder from an upsample study. Default: kqnet, for measured shells.")
    ] = None,
    to_bval: Annotated[Path | None, typer.Option(help="FSL b-values of the volumes to predict.")] = None,
    to_bvec: Annotated[Path | None, typer.Option(help="Their FSL vectors, in the axes of the scan's own.")] = None,
    directions: Annotated[
        int | None,
        typer.Option(min=7, max=MAX_DIRECTIONS, help=f"Else fill each shell up to this many. Default: {DIRECTIONS}."),
    ] = None,
    t1w: Annotated[Path | None, typer.Option(help="A T1 image aligned with DWI, for a model that reads one.")] = None,
    t2w: Annotated[Path | None, typer.Option(help="The T2 image that goes with it.")] = None,
    device: Device = "cpu",
    trusted: Trusted = None,
) -> None:
    """Predict the signal in more directions and shells. Measured volumes come first."""
    if (to_bval is None) != (to_bvec is None) or (to_bval and directions):
        raise InputError("Name the targets with both --to-bval and --to-bvec, or with --directions alone.")
    if (t1w is None) != (t2w is None):
        raise InputError("--t1w and --t2w go together. Give both or neither.")
    from kqfold.data.structural import StructuralFiles
    from kqfold.stages.upsample import upsample

    targets = Targets(to_bval=to_bval, to_bvec=to_bvec, directions=directions)
    structural = StructuralFiles(t1w=t1w, t2w=t2w) if t1w and t2w else None
    trust(trusted or ())
    say(upsample(files, out, model, targets, reading, device, structural))
    say([f"Wrote {out / 'dwi.nii.gz'}"])


@app.command()
@scan_command
def tracts(files: ScanFiles, reading: Reading, out: Out, atlas: AtlasFolder = None, template: Template = None) -> None:
    """Tensors and ODFs along the 12 sensorimotor (SMATT) tracts."""
    from kqfold.stages import tracts as stage

    say(stage.tracts(files, reading, Atlas(folder=atlas, template=template), out))


@app.command()
@scan_command
def classify(
    files: ScanFiles,
    reading: Reading,
    out: Out,
    model: Annotated[Path, typer.Option(metavar="DIR", help="A model folder from a classify study.")],
    atlas: Annotated[
        Path | None, typer.Option(metavar="DIR", help="A folder of the 12 SMATT masks. Default: the model's.")
    ] = None,
    template: Annotated[Path | None, typer.Option(metavar="FA", help="An FA template. Default: the model's.")] = None,
    device: Device = "cpu",
    trusted: Trusted = None,
) -> None:
    """Score a scan's tracts with a trained classifier. For research, not diagnosis."""
    from kqfold.stages.classify import classify_scan

    trust(trusted or ())
    prediction = classify_scan(files, reading, model, out, atlas, template, device)
    say(prediction["warnings"])
    typer.echo(f"{prediction['predicted']} (score {prediction['score']:.2f}). {prediction['notice']}")


@app.command()
def stats(
    profiles: Annotated[Path, typer.Argument(metavar="PROFILES", help="A cohort's profiles.tsv, or AFQ's nodes.csv.")],
    out: Out,
    formula: Annotated[str, typer.Option(help='The model, such as "fa ~ group + age + sex".')],
    subjects: Annotated[
        Path | None, typer.Option(metavar="TABLE", help="A row for each subject, with any columns that PROFILES lacks.")
    ] = None,
    reference: Annotated[
        list[str] | None,
        typer.Option(metavar="COLUMN=LEVEL", help="A reference level. Default: the controls, or else the first."),
    ] = None,
    sessions: Annotated[Literal["first", "mean"], typer.Option(help="What to take of repeated scans.")] = "first",
    doubtful: Annotated[Literal["keep", "omit"], typer.Option(help="What to do with scans of that verdict.")] = "keep",
    patient: Annotated[
        str | None, typer.Option(metavar="SUBJECT", help="Give this person's z-scores against the controls instead.")
    ] = None,
    permutations: int = Analysis.model_fields["permutations"].default,
    seed: int = 0,
    threads: Threads = None,
) -> None:
    """Compare groups along their tracts by a linear model, with p-values corrected by permutation."""
    from kqfold.stages.stats import stats

    if bare := [each for each in reference or () if "=" not in each]:
        raise InputError(f"--reference {bare[0]} names no column. Write it as group={bare[0]}.")
    levels = dict(each.split("=", 1) for each in reference or ())
    given = {"reference": levels, "sessions": sessions, "patient": patient, "permutations": permutations, "seed": seed}
    analysis = from_options(Analysis, formula=formula, doubtful=doubtful, **given)
    thread_limits.limit(threads)
    say(stats(profiles, out, analysis, subjects))
    say([f"Wrote {out / 'tracts.tsv'}, {out / 'nodes.tsv'} and {out / 'report.html'}"])


@app.command()
def simulate(
    out: Out,
    directions: Annotated[int, typer.Option(min=6, max=300, help="After one b=0 volume.")] = 12,
    b: Annotated[int, typer.Option(min=400, max=10_000, help="Their b-value, in s/mm^2.")] = 1000,
    voxel: Annotated[float, typer.Option(help="Its width in mm, from 1 to 6.")] = 3,
    dropout: Annotated[bool, typer.Option(help="Darken one slice, as a sudden movement would.")] = False,
    seed: Annotated[int, typer.Option(help="Of the anatomy and the noise.")] = 0,
) -> None:
    """A simulated scan of a healthy brain, to try the other commands on."""
    from kqfold.sources.simulated import SimulatedCohort
    from kqfold.stages.simulate import simulate_scan

    given = {"protocol": {0: 1, b: directions}, "voxel": voxel, "seed": seed}
    simulate_scan(from_options(SimulatedCohort, source="simulated", subjects=1, **given), out, dropout)
    say([f"Wrote {out / 'dwi.nii.gz'}"])


@app.command()
def curves(
    study: Annotated[Path, typer.Argument(metavar="STUDY", help="A finished study: results/studies/<study>.")],
    out: Annotated[Path, typer.Argument(metavar="OUT", help="The picture to write: .png, .svg or .pdf.")],
) -> None:
    """Draw the training curves of a study's networks, with whether each converged."""
    from kqfold.stages.curves import write_curves

    write_curves(study, out)


@app.command()
def check_device(
    device: Annotated[str, typer.Argument(metavar="DEVICE", help="cuda, cuda:N or cpu.")] = "cuda",
    size: Annotated[Literal["small", "paper"], typer.Option(help="Of the networks.")] = "small",
    method: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Check only this network. May be repeated.")
    ] = None,
    patches: Annotated[
        int | None,
        typer.Option(min=0, help="In the timed epoch of the paper's MVVS + SphereConv. Default: 392, or 4 on a CPU."),
    ] = None,
    threads: Threads = None,
) -> None:
    """Check every network's loss, gradients and predictions on a device against the CPU's, and time its training."""
    thread_limits.limit(threads)
    from kqfold.stages.check_device import check_device

    for line in check_device(device, size, method or (), patches):
        typer.echo(line)
