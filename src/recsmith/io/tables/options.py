"""TRANSITIONAL: moved to recsmith.io.tables.sources."""

from recsmith.io.tables.sources import ReadOptions as ReadOptions
from recsmith.io.tables.sources import current_read_options as current_read_options
from recsmith.io.tables.sources import reading as reading
