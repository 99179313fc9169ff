"""Training curves."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from kqfold.report.page import new_figure
from kqfold.studies.runs import Run

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

COLUMNS = 4
CAPTION = (
    "Training (grey) and validation (blue) loss, a line for each seed. A dot marks the weights that were kept, and "
    "convergence is judged on the shaded third. Methods have losses of their own, so panels don't compare."
)


def draw_curves(methods: Mapping[str, Sequence[Run]], most_columns: int = COLUMNS) -> "Figure | None":
    """A panel for each trained method, from its runs by the panel's title."""
    if not (trained := {title: runs for title, runs in methods.items() if runs[0].history}):
        return None
    rows = -(-len(trained) // most_columns)
    columns = -(-len(trained) // rows)
    figure = new_figure(max(2.5 * columns, 3.5), 2.1 * rows)
    for place, (title, runs) in enumerate(trained.items(), 1):
        axes = figure.add_subplot(rows, columns, place)
        _draw(axes, runs)
        axes.set_title(f"{title}\n{' / '.join(dict.fromkeys(str(run.convergence) for run in runs))}", fontsize=9)
        axes.set(xlabel="epoch" * (place > len(trained) - columns), ylabel="loss" * ((place - 1) % columns == 0))
    return figure


def _draw(axes: "Axes", runs: Sequence[Run]) -> None:
    epochs = len(runs[0].history)
    for run in runs:
        losses = [epoch["training"] for epoch in run.history]
        axes.plot(range(1, len(losses) + 1), losses, color="#8b949e", lw=1)
        kept = len(losses) - 1
        if run.history[0]["validation"] is not None:
            losses = [epoch["validation"] for epoch in run.history]
            axes.plot(range(1, len(losses) + 1), losses, color="#1f6fb4", lw=1.2)
            kept = losses.index(min(losses))
        axes.plot(kept + 1, losses[kept], "o", color="#1d2530", ms=3)
    axes.axvspan(epochs - epochs // 3, epochs, color="#f2f4f7", zorder=0)
    axes.locator_params("x", integer=True, nbins=5)
    # The first epochs can lie far above the rest, and would flatten the part that matters.
    later = [epoch[key] for run in runs for epoch in run.history[epochs // 10 :] for key in ("training", "validation")]
    low, high = (extreme(loss for loss in later if loss is not None) for extreme in (min, max))
    if low < high < (top := 3 * high - 2 * low) < axes.get_ylim()[1]:
        axes.set_ylim(low - 0.05 * (top - low), top)
