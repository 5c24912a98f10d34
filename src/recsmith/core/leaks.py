"""TRANSITIONAL: moved to recsmith.core.split."""

from recsmith.core.split import check_lineage as check_lineage
from recsmith.core.split import count_held_out as count_held_out
from recsmith.core.split import sample_training_events as sample_training_events
