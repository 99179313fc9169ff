"""Linear models of tract profiles, with p-values corrected by permutation."""
