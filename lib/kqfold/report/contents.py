"""The summary and contents of a run's report, gathered from its sections.

Users' text is escaped, so only a template can write the tags that are looked for here.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from markupsafe import Markup

_FINDING = re.compile(r'<p class="finding">(.*?)</p>', re.DOTALL)
_ORIGIN = re.compile(r'<p class="(?:simulated|real) origin">.*?</p>\n?', re.DOTALL)


@dataclass(frozen=True)
class Entry:
    """A section's line in the contents."""

    anchor: str
    heading: Markup
    findings: list[Markup]


def with_contents(sections: Iterable[Markup]) -> tuple[list[Entry], Markup]:
    """An entry for each <h2>, with the paragraphs of class `finding` under it, and the sections with their anchors."""
    lead, *parts = "\n".join(sections).split("<h2>")
    entries = [
        Entry(f"section-{number}", Markup(part.partition("</h2>")[0]), list(map(Markup, _FINDING.findall(part))))
        for number, part in enumerate(parts, 1)
    ]
    anchored = (f'<h2 id="{entry.anchor}">{part}' for entry, part in zip(entries, parts, strict=True))
    return entries, Markup(lead + "".join(anchored))


def without_origins(body: Markup) -> Markup:
    """Drop each section's word on whether its data are simulated, for a page that says it once of them all."""
    return Markup(_ORIGIN.sub("", str(body)))
