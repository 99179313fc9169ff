"""How short a scan can be: shorter protocols cut from a dense pilot scan, and scored against the rest of it."""
