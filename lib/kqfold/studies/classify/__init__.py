"""Patients against controls: the data, splits and scores."""
