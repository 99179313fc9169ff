"""Self-contained HTML: templates that escape what they are given, and figures as inline images."""

import base64
import io
import math
import re
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup

from kqfold.files import write_text
from kqfold.report.templates import TEMPLATE_FOLDERS

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_ASIDE = re.compile(r"<aside\b.*?</aside>", re.DOTALL)  # users' text is escaped, so only a template can write one


def _number(value: object, digits: int = 3) -> object:
    """A float to so many decimals, a dash for a missing value, and anything else as it is."""
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return "\N{EN DASH}"
    return f"{value:.{digits}f}" if isinstance(value, float) else value


@cache
def _templates() -> Environment:
    environment = Environment(
        loader=FileSystemLoader(TEMPLATE_FOLDERS), autoescape=True, undefined=StrictUndefined, trim_blocks=True
    )
    environment.filters["number"] = _number
    return environment


def new_figure(width: float, height: float) -> "Figure":
    """A figure, in inches, on which users' text stays text: `$` does not start a formula."""
    import matplotlib
    from matplotlib.figure import Figure

    matplotlib.rcParams.update(
        {"text.parse_math": False, "font.size": 9, "axes.spines.top": False, "axes.spines.right": False}
    )
    return Figure((width, height), layout="constrained")


def image(figure: "Figure", description: str, kind: str = "png") -> Markup:
    """An <img> that holds the figure. `jpeg` suits anatomy that is shown for every subject."""
    buffer = io.BytesIO()
    figure.savefig(buffer, format=kind, dpi=110)
    data = base64.b64encode(buffer.getvalue()).decode()
    return Markup('<img alt="{}" src="data:image/{};base64,{}">').format(description, kind, data)


def render(template: str, **values: object) -> Markup:
    """Fill a template: a file of report/templates, or a study's own, such as `fod/report.html`."""
    return Markup(_templates().get_template(template).render(**values))


def write_page(path: Path, title: str, sections: Iterable[Markup]) -> None:
    """What any section puts in an <aside> heads the page."""
    body = "\n".join(sections)
    parts = map(Markup, [*_ASIDE.findall(body), _ASIDE.sub("", body)])
    write_text(path, render("page.html", title=title, sections=parts))
