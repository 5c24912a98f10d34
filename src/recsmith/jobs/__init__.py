"""Work on tables that do not fit in memory: shards, spilled rows, and the processes that share them."""
