"""The ways to evaluate: which items compete, which metrics are reported, and which one selects."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeAlias

from typing_extensions import TypedDict

from recsmith.core.errors import InputError, format_values, unknown_name
from recsmith.core.hashing import fingerprint
from recsmith.core.limits import LARGEST_K
from recsmith.core.plugins import import_object, is_import_path
from recsmith.evaluation.metrics import Metric, MetricLike, resolve_metrics


class ProtocolDefinition(TypedDict):
    """A protocol as a row of results stores it. The keys are the fields of `Protocol`, with metrics by name."""

    name: str
    metrics: list[str]
    selects_on: str
    negatives: int | None
    keep_seen: bool
    percent: bool


@dataclass(frozen=True)
class Protocol:
    """A way to evaluate. The built-in ones are `slmrec`, `full` and `forge`.

    Args:
        name: What tables and files call it: lower-case letters, digits, `-` and `_`.
        metrics: The metrics to report, as names such as `NDCG@10` or as `Metric` objects.
        selects_on: The name of the metric by which validation chooses among checkpoints.
        negatives: How many items the target competes with, drawn uniformly from those that the user never touched.
            None stands for the whole catalogue.
        keep_seen: Whether the user's history stays among the candidates. It has no effect with `negatives`.
        percent: Whether tables show the built-in metrics as percentages.

    Example:
        >>> sampled = recsmith.Protocol("sampled-20", ["HR@5", "MRR"], selects_on="MRR", negatives=20)
        >>> model = recsmith.Popularity().fit(split, sampled)
        >>> list(recsmith.evaluate(model, split, sampled).metrics)
        ['HR@5', 'MRR']
    """

    name: str
    metrics: Sequence[MetricLike]
    selects_on: str
    negatives: int | None = None
    keep_seen: bool = False
    percent: bool = False

    def __post_init__(self) -> None:
        if not re.fullmatch(r"[a-z0-9][a-z0-9_-]{0,59}", self.name):
            raise InputError(f"The protocol {self.name!r} will name files: use lower-case letters, digits, - and _.")
        if self.selects_on not in self.metric_names:
            raise InputError(
                f"The protocol {self.name} selects on {self.selects_on!r}, which is not among its metrics: "
                f"{format_values(self.metric_names)}."
            )
        if self.negatives is not None and not (isinstance(self.negatives, int) and 1 <= self.negatives <= LARGEST_K):
            raise InputError(f"The protocol {self.name} must draw 1 to {LARGEST_K:,} negatives, not {self.negatives}.")

    @cached_property
    def resolved_metrics(self) -> tuple[Metric, ...]:
        """The metrics as objects."""
        return resolve_metrics(self.metrics)

    @property
    def metric_names(self) -> tuple[str, ...]:
        """The name of each metric."""
        return tuple(metric.name for metric in self.resolved_metrics)

    @property
    def largest_k(self) -> int:
        """The deepest cut-off among the metrics, which a generator's beam must reach."""
        return max(metric.k or 1 for metric in self.resolved_metrics)

    @property
    def candidates(self) -> str:
        """The competing items, in words."""
        if self.negatives is not None:
            return f"the target against {self.negatives} items that the user never touched"
        return f"the whole catalogue, history {'kept' if self.keep_seen else 'masked'}"

    @property
    def identity(self) -> str:
        """What stands for the protocol in the fingerprint of a model that it selected."""
        if self.name in PROTOCOLS:
            return self.name
        return f"{self.name}-{fingerprint(self.selects_on, self.negatives, self.keep_seen, self.largest_k)}"

    @property
    def definition(self) -> ProtocolDefinition:
        """The protocol as JSON values."""
        return {
            "name": self.name,
            "metrics": list(self.metric_names),
            "selects_on": self.selects_on,
            "negatives": self.negatives,
            "keep_seen": self.keep_seen,
            "percent": self.percent,
        }

    def with_metrics(self, metrics: MetricLike | Iterable[MetricLike]) -> "Protocol":
        """Add metrics to those that the protocol reports.

        Args:
            metrics: Names such as `HR@50`, or `Metric` objects.

        Returns:
            A new protocol that selects as this one does.
        """
        return replace(self, metrics=(*self.resolved_metrics, *resolve_metrics(metrics)))


ProtocolLike: TypeAlias = str | Protocol
"""A built-in protocol's name, an import path such as `my.module:MY_PROTOCOL`, or a `Protocol`."""

_FORGE_METRICS = tuple(f"{name}@{k}" for name in ("HR", "Recall") for k in (20, 100, 500, 1000))
PROTOCOLS = {
    "slmrec": Protocol("slmrec", ("HR@1", "HR@5", "HR@10", "NDCG@5", "NDCG@10", "MRR"), "MRR", negatives=999),
    "full": Protocol("full", ("HR@5", "HR@10", "NDCG@5", "NDCG@10", "MRR"), "NDCG@10"),
    "forge": Protocol("forge", _FORGE_METRICS, "HR@100", keep_seen=True, percent=True),
}


def resolve_protocol(protocol: ProtocolLike, keep_seen: bool = False) -> Protocol:
    """Turn a name or an import path into a protocol. `keep_seen` unmasks the history, if the protocol masks it."""
    resolved = import_object(str(protocol)) if is_import_path(protocol) else protocol
    if isinstance(resolved, str):
        if resolved not in PROTOCOLS:
            raise unknown_name("protocol", resolved, PROTOCOLS)
        resolved = PROTOCOLS[resolved]
    if not isinstance(resolved, Protocol):
        raise InputError(f"{protocol!r} is neither a protocol's name nor a recsmith.Protocol.")
    if resolved.name in PROTOCOLS and not _is_like_built_in(resolved):
        raise InputError(f"{resolved.name} is the name of a built-in protocol. Give your own another name.")
    if keep_seen and resolved.negatives is None:
        return replace(resolved, keep_seen=True)
    return resolved


def _is_like_built_in(protocol: Protocol) -> bool:
    """A built-in protocol keeps its name when it gains metrics or keeps the history."""
    built_in = PROTOCOLS[protocol.name]
    same_rules = (protocol.negatives, protocol.selects_on) == (built_in.negatives, built_in.selects_on)
    return same_rules and (protocol.keep_seen or not built_in.keep_seen)
