"""Adapts a model to a domain from a few labels, with cross-validated scores."""
