"""One vector for each item, fused from its text, image, side fields and ready-made vectors."""
