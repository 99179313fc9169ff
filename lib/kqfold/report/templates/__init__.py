"""The Jinja templates that are no one study's."""

from pathlib import Path

TEMPLATE_FOLDERS = Path(__file__).parent, Path(__file__).parents[2] / "studies"
