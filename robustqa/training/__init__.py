"""Training of one stage: the training step, the training loop and checkpoints."""
