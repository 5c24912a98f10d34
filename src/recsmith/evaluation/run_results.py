"""What a run reports and stores in `results.json`. A key that is `NotRequired` may be missing from a stored run."""

from typing import Any, NotRequired

from pydantic import JsonValue
from typing_extensions import TypedDict

from recsmith.core.training_summary import CurvePoint, TrainingSummary
from recsmith.data.audit import AuditedSummary
from recsmith.evaluation.beyond_accuracy import BeyondAccuracy
from recsmith.evaluation.protocols import PROTOCOLS, ProtocolDefinition

PREDICTIONS = "predictions"
"""The kind of a row that was added from another tool's predictions."""


class SubsetMetrics(TypedDict):
    """The metrics of some of the test targets, over the queries that have such a target."""

    queries: int
    metrics: dict[str, float]
    intervals: dict[str, list[float]]


class Segment(SubsetMetrics):
    """The metrics of the targets that have one value in a column. None stands for an empty cell."""

    value: str | None


class Sample(TypedDict):
    """What a model recommended to one test user, as titles or else ids. `hits` runs beside `recommended`."""

    history: list[str]
    query: str | None
    targets: list[str]
    recommended: list[str]
    hits: list[bool]


class Fingerprints(TypedDict):
    """Hashes that tell whether two rows are of the same data, split and model.

    `model` covers all that the weights depend on. `recipe` leaves out the seeds and the data, so repeats share it.
    `code` is there for a class of your own, and is None if its source or its attributes could not be hashed.
    """

    data: str
    split: str
    model: str
    recipe: str
    code: NotRequired[str | None]


class Costs(TypedDict):
    """What a model costs to train and to ask. For another tool's predictions, no cost is known and each is None."""

    train_seconds: float | None
    base: str | None
    """The name of the model that this one is built on."""
    base_train_seconds: float | None
    """The training time of its base, of that model's base, and so on."""
    inference_seconds: float | None
    """The model's own time on all test queries."""
    latency_seconds: float | None
    """The median time to recommend ten items to one user."""
    parameters: int | None
    trained_parameters: int | None
    peak_memory_bytes: float | None


class ResultRow(Costs):
    """One model under one protocol."""

    model: str
    """The model's name in the run."""
    kind: str
    """A built-in model's name, the import path of your own class, or `predictions` for another tool's."""
    protocol: str
    protocol_definition: NotRequired[ProtocolDefinition]
    split: str
    candidates: str
    """The competing items, in words."""
    reads_query: NotRequired[bool]
    reads: NotRequired[list[str]]
    """What the model's scores depend on, out of ids, text, vectors, time, query, content match and dense base."""
    rule_of_thumb: NotRequired[bool]
    refit: NotRequired[bool]
    """Whether the model learned from the validation events too, once validation had chosen its settings."""
    metrics: dict[str, float]
    intervals: dict[str, list[float]]
    """The two ends of each metric's 95% interval."""
    new_items: NotRequired[SubsetMetrics | None]
    """The metrics of the targets that training never saw, if there are any."""
    known_items: NotRequired[SubsetMetrics | None]
    """The metrics of the other targets, if there are targets of both kinds."""
    new_users: NotRequired[SubsetMetrics | None]
    """The metrics of the test users with no history and no search, if there are any. No other figure counts them."""
    seen_queries: NotRequired[SubsetMetrics | None]
    """The metrics of the searches whose text training saw, if there are any."""
    unseen_queries: NotRequired[SubsetMetrics | None]
    """The metrics of the other searches, if there are any."""
    segments: NotRequired[dict[str, list[Segment]]]
    """The metrics in each segment, under the name of each column that `segment_by` has named."""
    beyond_accuracy: NotRequired[BeyondAccuracy | None]
    """The coverage, novelty, head share and exposure Gini of its lists. A protocol with negatives makes no lists."""
    queries: int
    sampled: bool
    """Whether the queries are a sample of the test users."""
    counts: dict[str, int]
    beam_width: int | None
    selected_by: str | None
    validation_score: float | None
    validation_users: int | None
    warm: NotRequired[bool]
    """Whether it started from an earlier run's weights."""
    seed: int
    config: dict[str, JsonValue]
    """The model's settings."""
    training: TrainingSummary | None
    details: dict[str, Any]
    """What is particular to this kind of model, such as the values that validation chose."""
    fingerprints: Fingerprints
    samples: NotRequired[list[Sample]]


class RunIdentity(TypedDict):
    """What all rows of one run folder have in common. `data`, `split` and `times` are fingerprints."""

    data: str
    split: str
    seed: int
    negatives_seed: int
    keep_seen: bool
    test_users: int
    refit: NotRequired[bool]
    times: NotRequired[str | None]


class Environment(TypedDict):
    """The software and the machine that a run was measured on."""

    versions: dict[str, str]
    system: str
    cpu: str | None
    threads: int
    processes: NotRequired[int]


class Convergence(TypedDict):
    """When a warm-started model and its cold control first reached `level`: 99% of the control's best score."""

    model: str
    level: float
    warm: CurvePoint | None
    cold: CurvePoint | None


class Validation(TypedDict):
    """Each model's score on the same validation users, from before any refit. The best of them is `chosen`."""

    protocol: str
    metric: str
    candidates: str
    users: int
    scores: dict[str, float]


class RunResults(TypedDict):
    """The results of one split and one seed. `recsmith.run` returns them, and `recsmith run --json` prints them."""

    format: str
    format_version: int
    written_by: str
    data: AuditedSummary
    command: NotRequired[str]
    """The command, or the Python call, that repeats the run."""
    identity: RunIdentity
    config: dict[str, JsonValue]
    environment: Environment
    skipped: dict[str, str]
    """The default models that were left out, each with the reason."""
    results: list[ResultRow]
    validation: NotRequired[Validation]
    chosen: NotRequired[str | None]
    """The model that validation picks."""
    warm_start: NotRequired[list[Convergence]]
    folder: NotRequired[str]
    """Where the run is stored. The stored file itself lacks this key."""


class StudyResults(TypedDict):
    """The results of several seeds, stages or logs: every row, and the run that each belongs to."""

    results: list[ResultRow]
    runs: list[RunResults]
    chosen: str | None
    """The best on validation, averaged over seeds, in the last stage. It is None for several logs."""


def is_rule_of_thumb(row: ResultRow) -> bool:
    """Tell whether a row is of a rule of thumb. A row that does not say is from when there were two."""
    return row.get("rule_of_thumb", row["kind"] in ("popularity", "item-knn"))


def find_protocol(row: ResultRow) -> ProtocolDefinition:
    """Return the definition of a row's protocol. A row that stores none is of a built-in one."""
    return row.get("protocol_definition") or PROTOCOLS[row["protocol"]].definition


def describe_rules(protocol: ProtocolDefinition) -> str:
    """Say what must be the same wherever rows share the name of a protocol, apart from `keep_seen`."""
    negatives = protocol["negatives"]
    candidates = "the whole catalogue" if negatives is None else f"{negatives} negatives"
    return f"{candidates}, selecting on {protocol['selects_on']}"
