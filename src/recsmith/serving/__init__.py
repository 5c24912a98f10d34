"""Shipping a saved model: fitting it on every event, filtering its lists, exporting it and serving it."""
