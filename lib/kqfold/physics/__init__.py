"""Signal models, their inversion, and acquisition."""
