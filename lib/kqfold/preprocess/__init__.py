"""The quality step that every scan goes through: checks, correction and a verdict."""
