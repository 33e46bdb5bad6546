"""Runs experiments: plans each stage, reuses or trains it, and evaluates it."""
