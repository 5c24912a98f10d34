"""Using a saved model."""
