"""Files: the one table reader, atomic writes, versioned manifests and downloads."""
