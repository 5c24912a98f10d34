"""TRANSITIONAL: moved to recsmith.io.stored."""

from recsmith.io.stored import TableMetadata as TableMetadata
from recsmith.io.stored import read_metadata as read_metadata
from recsmith.io.stored import write_with_metadata as write_with_metadata
