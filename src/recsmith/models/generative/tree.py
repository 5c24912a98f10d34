# TRANSITIONAL
from recsmith.models.generative.beam import TreeLevel as TreeLevel
from recsmith.models.generative.sparse_ops import grouped_log_softmax as grouped_log_softmax
