from kqfold.api import correct, fod, reconstruct, track, upsample
from kqfold.errors import InputError

__all__ = ["InputError", "correct", "fod", "reconstruct", "track", "upsample"]
