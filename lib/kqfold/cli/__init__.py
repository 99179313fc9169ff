"""The kqfold command."""
