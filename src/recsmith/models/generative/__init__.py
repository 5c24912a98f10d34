"""Retrieval by generating Semantic IDs (FORGE)."""
