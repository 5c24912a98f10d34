"""Limits far above real use. Past them, input is refused at once, before it can exhaust the memory or the stack."""

LONGEST_LINE = 1 << 26
"""The most characters in a row of a table."""
LONGEST_DOCUMENT = 1 << 30
"""The most characters in a file that is one JSON value."""
DEEPEST_NESTING = 32
"""The most levels of brackets in a JSON value."""
WIDEST_VECTOR = 1 << 16
"""The most values in an item vector."""
LARGEST_K = 1_000_000
"""The longest list of recommendations."""
MOST_LEVELS = 64
"""The most codes in a Semantic ID."""

MOST_EVENTS_IN_SEARCHES = 100_000_000
"""Each held-out search has a copy of its user's history. Together they may exceed the log by this many events."""
MOST_INDEXED_ITEMS = 2**31 - 1
"""Negatives are drawn as 32-bit indices."""
LARGEST_INDEXED_SID_SPACE = 2**48
"""A packed SID and the number of its history must fit one 64-bit number together."""
