"""Pretrained language models that are adapted to items, and the models that are distilled from them."""
