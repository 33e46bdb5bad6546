"""Exact match and F1, and their confidence intervals."""
