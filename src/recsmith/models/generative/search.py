# TRANSITIONAL
from recsmith.models.generative.query_encoder import QueryEncoder as QueryEncoder
from recsmith.models.generative.query_encoder import pieces as pieces
