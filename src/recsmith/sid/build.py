"""Building SID tables."""

from recsmith.core.item_vectors import ItemVectors
from recsmith.core.pairs import Pairs
from recsmith.core.quantizer import Quantizer
from recsmith.core.semantic_ids import SemanticIds
from recsmith.sid.collisions import Policy, resolve
from recsmith.sid.encoded import Encoded


def build_table(
    vectors: ItemVectors, quantizer: Quantizer, policy: Policy, *, seed: int, sample_size: int, pairs: Pairs | None
) -> SemanticIds:
    """Build a table in memory, row for row with the vectors. `pairs` are rows that co-occur, for the policy i2i."""
    encoded = Encoded.by_fitting(vectors, quantizer, sample_size)
    return resolve(policy, encoded.table, seed, encoded.preferences(pairs))
