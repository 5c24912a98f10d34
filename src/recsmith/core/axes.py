"""TRANSITIONAL: moved to recsmith.core.item_vectors."""

from recsmith.core.item_vectors import principal_axes as principal_axes
from recsmith.core.item_vectors import spread as spread
