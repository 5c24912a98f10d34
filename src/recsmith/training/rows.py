# TRANSITIONAL
from recsmith.training.batches import RowBatches as RowBatches
from recsmith.training.losses import info_nce as info_nce
from recsmith.training.losses import pair_table as pair_table
