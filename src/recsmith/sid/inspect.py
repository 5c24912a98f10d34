"""Judging SID tables."""

from recsmith.core.semantic_ids import SemanticIds
from recsmith.sid.inspection import Evidence, inspect
from recsmith.sid.results import CodeUsage


def describe_usage(table: SemanticIds) -> CodeUsage:
    """Measure how a table in memory uses its codes."""
    figures = inspect(table, Evidence(None, None, ()))
    return CodeUsage(by_level=figures["by_level"], before_suffix=figures["before_suffix"], prefix_agreement=None)
