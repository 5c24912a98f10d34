"""A whole run: its settings, its models and its folder."""
