"""Experiment files: their schema, and how files, suites and sweeps become variants."""
