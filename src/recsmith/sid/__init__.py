"""Semantic IDs: building them, judging them without training, and keeping them stable."""
