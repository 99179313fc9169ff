"""Scans and gradient tables: reading, checking, writing."""
