# TRANSITIONAL
from recsmith.models.generative.sparse_ops import paired_products as paired_products
