"""Brain-like subjects with known fibres."""
