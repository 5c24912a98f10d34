"""Rules of thumb: models that count, and need no torch."""
