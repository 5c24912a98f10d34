"""Semantic IDs: quantizers, collisions and the prefix index."""
