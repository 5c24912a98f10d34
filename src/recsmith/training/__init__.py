"""The one training loop, with its optimiser, batches, losses, checkpoints and warm start."""
