"""Limits far above real use. Past them, input is refused at once, before it can exhaust the memory or the stack."""

LONGEST_LINE = 1 << 26
"""Characters in a row of a table."""
LONGEST_DOCUMENT = 1 << 30
"""Characters in a file that is one JSON value."""
DEEPEST_NESTING = 32
WIDEST_VECTOR = 1 << 16
LARGEST_K = 1_000_000
MOST_LEVELS = 64
