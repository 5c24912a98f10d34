"""Protocols, ranks, metrics and their uncertainty; and the jobs `score`, `compare` and `online`."""
