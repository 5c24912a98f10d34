"""From people's files to a dataset."""
