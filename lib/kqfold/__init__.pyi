from kqfold.api import correct, fod, reconstruct, upsample
from kqfold.errors import InputError

__all__ = ["InputError", "correct", "fod", "reconstruct", "upsample"]
