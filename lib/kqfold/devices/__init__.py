"""Checking a device against the CPU, and timing it."""
