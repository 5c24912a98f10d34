"""Figures as people read them."""

from collections.abc import Mapping, Sequence
from typing import Any

from recsmith.evaluation.protocols import PROTOCOLS

Row = Mapping[str, Any]


def figure(value: float, protocol: str = "", sign: str = "") -> str:
    return f"{100 * value:{sign}.2f}%" if protocol and PROTOCOLS[protocol].percent else f"{value:{sign}.4f}"


def span(bounds: Sequence[float], protocol: str = "", sign: str = "") -> str:
    return f"[{figure(bounds[0], protocol, sign)}, {figure(bounds[1], protocol, sign)}]"


# TRANSITIONAL
