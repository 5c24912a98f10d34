"""Atomic writes and versioned manifests."""
