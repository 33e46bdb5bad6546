"""The home directory: the source of truth for stages, runs and evaluations."""
