"""A generator's table of SIDs: building one, and following it when items are appended or retired."""

import numpy as np
import polars as pl
from pydantic import Field, field_validator
from torch import Tensor
from torch.nn import functional

from recsmith.core.arrays import NO_ITEM, Floats, Ints, row_groups
from recsmith.core.catalogue import find_indices
from recsmith.core.errors import InputError, format_values
from recsmith.core.hashing import derive_seed
from recsmith.core.item_vectors import ItemVectors
from recsmith.core.semantic_ids import SemanticIds, parse_levels
from recsmith.core.settings import Settings
from recsmith.data.relations import count_co_occurrences
from recsmith.models.base import TrainingData
from recsmith.models.records import ModelState
from recsmith.nn.hardware import to_tensor
from recsmith.sid.build import build_table
from recsmith.sid.collisions import Policy, add_suffix
from recsmith.sid.kmeans import average_by_group
from recsmith.sid.nearest import find_nearest
from recsmith.sid.quantizers.rq_kmeans import RQKMeans

_ITEMS_PER_FIRST_CODE = 12
_LARGEST_DEFAULT_LEVEL = 2048
_VECTORS_TO_FIT = 65_536


class SidSettings(Settings):
    """The SIDs that a generator builds when it is given none."""

    levels: str | None = Field(
        default=None, description="The shape of the SIDs that it builds, such as 3x256. None suits it to the catalogue."
    )
    collisions: str | None = Field(
        default="suffix", description="The collision policy of the SIDs that it builds, as `build_sids` takes it."
    )

    @field_validator("levels")
    @classmethod
    def _check_levels(cls, levels: str | None) -> str | None:
        if levels is not None:
            parse_levels(levels)
        return levels

    @field_validator("collisions")
    @classmethod
    def _normalise_policy(cls, policy: str | None) -> str:
        return str(Policy.parse(policy or "none"))  # the command line reads the policy `none` as no value


def build_own_table(
    data: TrainingData, features: Floats, levels: str, collisions: str | None, seed: int
) -> SemanticIds:
    """Build SIDs by RQ-KMeans, from a row of `features` for each item."""
    vectors = ItemVectors(data.catalogue.ids, features)  # the catalogue is in hash order, as vectors must be
    quantizer = RQKMeans(levels, derive_seed("sids", seed))
    policy = Policy.parse(collisions or "none")
    pairs = count_co_occurrences(data.histories) if policy.name == "i2i" else None
    return build_table(vectors, quantizer, policy, seed=seed, sample_size=_VECTORS_TO_FIT, pairs=pairs)


def choose_levels(items: int, items_per_code: int = _ITEMS_PER_FIRST_CODE) -> str:
    """Return the shape that suits a catalogue of this size."""
    size = 2 ** round(np.log2(items / items_per_code))
    return f"3x{int(np.clip(size, 2, _LARGEST_DEFAULT_LEVEL))}"


def extend_to_new_items(trained: SemanticIds, ids: pl.Series, features: Floats, seed: int) -> SemanticIds:
    """Return a table for the catalogue, in which a new item joins the SID of the trained item that is most like it."""
    rows = find_indices(trained.ids, ids).copy()
    new = np.flatnonzero(rows == NO_ITEM)
    known = np.flatnonzero(rows != NO_ITEM)
    if not len(known):
        raise InputError(f"The generator knows none of these items. Its own have ids such as {trained.ids[0]!r}.")
    rows[new] = rows[known[find_nearest(features[new], features[known])]]
    codes = trained.codes[rows]
    levels = trained.levels
    if trained.has_suffix and len(new):
        joining = add_suffix(SemanticIds(ids[new], codes[new, :-1], levels[:-1]), seed, trained.codes)
        codes[new] = joining.codes
        levels = tuple(map(max, levels, joining.levels))
    return SemanticIds(ids, codes, levels, has_suffix=trained.has_suffix)


def check_same_build(trained: SemanticIds, table: SemanticIds) -> None:
    """Refuse a table that is not the one that was trained on, or a later state of it."""
    rows = find_indices(trained.ids, table.ids)
    is_known = rows != NO_ITEM
    refusal = "The generator was trained on another SID table"
    if len(table.levels) != len(trained.levels) or not is_known.any():
        raise InputError(f"{refusal}, of {len(trained.levels)} levels and ids such as {trained.ids[0]!r}.")
    has_moved = (table.codes[is_known] != trained.codes[rows[is_known]]).any(axis=1)
    if has_moved.any():
        culprits = format_values(table.ids.filter(is_known).filter(has_moved), 3)
        raise InputError(f"{refusal}: the SIDs of {culprits} differ. Give its own, or one appended to that.")


def resize_state(state: ModelState[Tensor], table: SemanticIds, rows: Ints) -> ModelState[Tensor]:
    """Fit a trained generator's tensors to a later table. `rows` holds each item's trained index, or `NO_ITEM`."""
    trained = {name: value.cpu() for name, value in state.tensors.items()}
    tensors = dict(trained)
    tensors["codes"] = to_tensor(table.codes)
    tensors["counts"] = trained["counts"][to_tensor(rows)].masked_fill(to_tensor(rows == NO_ITEM), 0)
    if "features" in trained:
        features = _impute_features(trained["codes"].numpy(), trained["features"].numpy(), table, rows)
        tensors["features"] = to_tensor(features)
    levels = []
    for depth, size in enumerate(table.levels):
        name = f"code_embeddings.{depth}"
        new_codes = max(0, size - len(trained[name]))
        tensors[name] = functional.pad(trained[name], (0, 0, 0, new_codes))
        levels.append(len(tensors[name]))
    return ModelState(state.structure | {"levels": levels, "sids": table.fingerprint}, tensors)


def _impute_features(codes: Ints, features: Floats, table: SemanticIds, rows: Ints) -> Floats:
    """Give each new item the mean features of the trained items with which it shares the longest prefix."""
    new = np.flatnonzero(rows == NO_ITEM)
    trained_then_new = np.vstack([codes, table.codes[new]])
    imputed = features[rows]
    for length in range(len(table.levels) + 1):  # a longer prefix overwrites a shorter one
        trained_prefixes, new_prefixes = np.split(row_groups(trained_then_new[:, :length]), [len(codes)])
        is_shared = np.isin(new_prefixes, trained_prefixes)
        means = average_by_group(features, trained_prefixes, int(trained_prefixes.max()) + 1)
        imputed[new[is_shared]] = means[new_prefixes[is_shared]]
    return imputed
