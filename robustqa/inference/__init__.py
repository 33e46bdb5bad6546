"""Applies a saved model to questions: `Reader`, `pipeline`, `predict` and `evaluate`."""
