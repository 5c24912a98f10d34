"""TRANSITIONAL: moved to recsmith.io.tables.columns."""

from recsmith.io.tables.columns import Layout as Layout
from recsmith.io.tables.columns import Request as Request
