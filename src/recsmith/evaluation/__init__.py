"""Candidates, ranks, metrics and their uncertainty."""
