"""What the `sid` commands return. The keys are those of their JSON."""

from typing import Literal, NotRequired, TypeAlias

from typing_extensions import TypedDict

ByCutoff: TypeAlias = dict[str, float]
"""A value for each K, which is written as text."""
Interval: TypeAlias = tuple[float, float]
"""The ends of a 95% confidence interval."""


class Finding(TypedDict):
    """One thing that the figures show, and what to do about it."""

    name: str
    severity: Literal["problem", "note"]
    what: str
    advice: str


class Verdict(TypedDict):
    """The findings on a table or an append, problems first. It is healthy if there is no problem."""

    healthy: bool
    summary: str
    findings: list[Finding]


class CollisionStatistics(TypedDict):
    """How the items are spread over whole SIDs."""

    distinct_sids: int
    items_sharing_a_sid: int
    collision_rate: float
    """One less the number of distinct SIDs for each item."""
    largest_group: int
    gini: float
    """Of the items on each SID that is in use."""
    gini_all_codes: float
    """The same, with the unused SIDs as zeros."""


class LevelStatistics(TypedDict):
    """How the items are spread over the codes of one level."""

    size: int
    codes_used: int
    share_used: float
    gini: float
    entropy_bits: float
    largest_share: float
    prefixes: int
    """The distinct prefixes that end at this level."""
    lorenz: list[float]
    """The share of the items on the least used 0%, 5%, ... 100% of the codes."""


class PrefixAgreement(TypedDict):
    """How often related items share a prefix of some length, how often any two items do, and the ratio."""

    related: float
    random: float
    lift: float | None


class CodeUsage(TypedDict):
    """How a table uses its codes, level by level."""

    by_level: list[LevelStatistics]
    before_suffix: CollisionStatistics | None
    """None for a table without a suffix."""
    prefix_agreement: list[PrefixAgreement] | None
    """For each length of prefix. None without related items."""


class Group(TypedDict):
    """The items that share one SID: how many, a few of their ids, and their titles if items were given."""

    sid: list[int]
    items: int
    examples: list[str]
    titles: NotRequired[list[str | None]]


class CrowdedPrefix(TypedDict):
    """A prefix with more items than its SIDs have room for."""

    prefix: list[int]
    items: int


class Overflow(TypedDict):
    """How far the SIDs of a table exceed the cap of its collision policy."""

    cap: int
    prefixes: int
    items_over_cap: int
    fullest: list[CrowdedPrefix]


class HitrateDetails(TypedDict):
    """How the hitrates were measured: so many `queries`, each `among` so many items."""

    queries: int
    sampled: bool
    among: int
    chance: ByCutoff
    embedding_intervals: dict[str, Interval]
    quantized_intervals: dict[str, Interval]


class VectorStatistics(TypedDict):
    """How well the codes describe the items' vectors. All are None without vectors."""

    items_with_vector: int | None
    distinct_vectors: int | None
    collisions_of_identical_vectors: int | None
    mse: float | None
    variance_explained: float | None
    codebooks: Literal["stored", "mean residuals"] | None
    """Whether the codes were decoded by the bundle's quantizer, or by codebooks made from the table."""


class HitrateStatistics(TypedDict):
    """How often related items are among an item's nearest. All are None without vectors and related items."""

    embedding_hitrate: ByCutoff | None
    quantized_hitrate: ByCutoff | None
    hitrate: HitrateDetails | None


class TableStatistics(CollisionStatistics, CodeUsage, VectorStatistics, HitrateStatistics):
    """Everything that is measured of a SID table. What only a bundle knows is None for any other table."""

    items: int
    levels: list[int]
    levels_guessed: bool
    largest_groups: list[Group]
    quantizer: str | None
    collisions: str | None
    moved_by_policy: int | None
    overflow: Overflow | None
    judged_on_learned_pairs: bool
    learned_from: list[str]
    """The logs and files of pairs that the table or its vectors learned from."""


class JudgedTable(TableStatistics):
    """The statistics of a SID table, with the verdict on them."""

    verdict: Verdict


class InspectResult(JudgedTable):
    """What `inspect_sids` returns."""

    items_without_sid: int


class BuildResult(InspectResult):
    """What `build_sids_into` returns."""

    mse_before_collisions: float
    out: str


class Drift(TypedDict):
    """How the new items of an append differ from the old."""

    mse_new: float
    mse_at_build: float
    first_code_shift: float
    """The share of the new items that would have to change their first code to be spread like the old."""
    first_code_shift_by_chance: float


class Refit(TypedDict):
    """What fitting the quantizer again, on today's items, would change."""

    items: int
    held_out_new_items: int
    mse_new_now: float
    mse_new_after: float
    mse_without_drift: float
    """The error that unseen items would have if they were like the old ones."""
    sids_changed: float
    regrouped: float
    """The share of the items that would leave the items with which they share a first code."""


class ChangeCounts(TypedDict):
    """What an append did with the items that it was given."""

    added: int
    returned: int
    retired: int
    already_there: int
    unknown_retirements: int
    changed_vectors: int
    """Items of the bundle's sample that came with another vector than before."""


class AppendResult(ChangeCounts):
    """The report that `append_sids` returns. `drift` and `refit` are None if no item was added."""

    items: int
    appended_since_build: int
    drift: Drift | None
    refit: Refit | None
    verdict: Verdict


class AppendIntoResult(AppendResult):
    """What `append_sids_into` returns."""

    out: str


class ExportResult(TypedDict):
    """What `export_sids` returns."""

    out: str
    rows: int
    items: int
    levels: list[int]


class TrialResult(TypedDict):
    """The validation metrics of a generator that was trained on one table of a sweep."""

    metrics: dict[str, float]
    intervals: dict[str, Interval]
    train_seconds: float


class SweepRow(JudgedTable):
    """One table of a sweep."""

    input: str
    shape: str
    control: bool
    """Whether its codes are random."""
    fit_seconds: float
    trained: TrialResult | None
    score: float
    """The value that the tables are ranked by."""
    score_interval: Interval | None


class SweepResult(TypedDict):
    """What `sweep_sids` returns, with the best table first."""

    ranked_by: str
    seed: int
    results: list[SweepRow]
    out: str | None
