"""The types that every other package speaks, and the errors it raises."""
