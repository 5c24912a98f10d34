"""Runs, and sweeps that train."""
