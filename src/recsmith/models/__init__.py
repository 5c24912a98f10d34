"""Baseline recommenders."""
