"""Loads models, computes the logits of windows, and decodes logits into answers."""
