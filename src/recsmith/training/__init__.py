"""The one training loop, and what networks share."""
