"""The named ways to evaluate: which items compete, and which metrics are reported."""

from dataclasses import dataclass, replace

from recsmith.core.errors import unknown_name


@dataclass(frozen=True)
class Protocol:
    name: str
    metrics: tuple[str, ...]
    selects_on: str
    negatives: int | None = None
    """How many drawn items the target competes with; None for the whole catalogue."""
    keep_seen: bool = False
    percent: bool = False

    @property
    def largest_k(self) -> int:
        return max(int(metric.partition("@")[2] or 1) for metric in self.metrics)

    @property
    def candidates(self) -> str:
        """The competing items, in words."""
        if self.negatives is not None:
            return f"the target against {self.negatives} items that the user never touched"
        return f"the whole catalogue, history {'kept' if self.keep_seen else 'masked'}"


_FORGE_METRICS = tuple(f"{name}@{k}" for name in ("HR", "Recall") for k in (20, 100, 500, 1000))
PROTOCOLS = {
    "slmrec": Protocol("slmrec", ("HR@1", "HR@5", "HR@10", "NDCG@5", "NDCG@10", "MRR"), "MRR", negatives=999),
    "full": Protocol("full", ("HR@5", "HR@10", "NDCG@5", "NDCG@10", "MRR"), "NDCG@10"),
    "forge": Protocol("forge", _FORGE_METRICS, "HR@100", keep_seen=True, percent=True),
}


def protocol_named(name: str, keep_seen: bool = False) -> Protocol:
    """Look a protocol up. `keep_seen` bears on `full` alone: the other two have no history to unmask."""
    if name not in PROTOCOLS:
        raise unknown_name("protocol", name, PROTOCOLS)
    return replace(PROTOCOLS[name], keep_seen=True) if keep_seen and name == "full" else PROTOCOLS[name]
