"""Data file checks, run listings and statistical comparisons of systems."""
