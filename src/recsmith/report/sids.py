"""The tables that the `sid` commands print."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from recsmith.core.semantic_ids import format_levels
from recsmith.report.formatting import format_interval, format_value
from recsmith.report.grid import Grid
from recsmith.sid.results import (
    AppendIntoResult,
    CodeUsage,
    CollisionStatistics,
    Drift,
    Group,
    InspectResult,
    Refit,
    SweepResult,
    SweepRow,
    TableStatistics,
    Verdict,
)

_LONGEST_TITLE = 70


def inspection_grids(result: InspectResult) -> Iterator[Grid]:
    """Lay out the result of `sid inspect` or `sid build`."""
    yield tabulate_collisions(result, result["items_without_sid"])
    yield tabulate_levels(result)
    yield from tabulate_hitrate(result)
    yield from tabulate_groups(result)
    yield _tabulate_verdict(result["verdict"])


def sweep_grids(result: SweepResult) -> Iterator[Grid]:
    """Lay out the result of `sid sweep`."""
    rows = result["results"]
    inputs = {row["input"] for row in rows}
    stems_differ = len({Path(name).stem for name in inputs}) == len(inputs)
    cells = [_format_sweep_row(row, Path(row["input"]).stem if stems_differ else row["input"]) for row in rows]
    header = list(cells[0])
    title = f"{len(rows)} tables of {rows[0]['items']:,} items, by {result['ranked_by']}"
    lines = [[row.get(heading, "") for heading in header] for row in cells]
    yield Grid(title, header, lines, list(_explain_sweep(result)), text_columns=4)


def append_grids(result: AppendIntoResult) -> Iterator[Grid]:
    """Lay out the result of `sid append`."""
    counts = {
        "added": result["added"],
        "returned": result["returned"],
        "retired": result["retired"],
        "already there": result["already_there"],
        "unknown retirements": result["unknown_retirements"],
        "appended since build": result["appended_since_build"],
    }
    title = f"{result['out']}: {result['items']:,} items. No published SID moved."
    yield Grid(title, ["", "items"], [[label, f"{count:,}"] for label, count in counts.items()])
    if result["drift"] is not None:
        yield _tabulate_drift(result["drift"])
    if result["refit"] is not None:
        yield _tabulate_refit(result["refit"])
    yield _tabulate_verdict(result["verdict"])


def tabulate_collisions(table: TableStatistics, items_without_sid: int = 0) -> Grid:
    """Lay out how many items share their SIDs, with the error of the codes."""
    views: dict[str, CollisionStatistics] = {"whole SID": table}
    if table["before_suffix"] is not None:
        views["before the suffix"] = table["before_suffix"]
    columns = [_format_collisions(view) for view in views.values()]
    rows = [[label, *(column[label] for column in columns)] for label in columns[0]]
    notes = []
    if table["mse"] is not None:
        notes.append(
            f"Mean squared error {table['mse']:.4g}, by {table['codebooks']} codebooks: "
            f"{_format_share(table['variance_explained']) or 'none'} of the variance is explained. "
            f"{table['collisions_of_identical_vectors']:,} items collide with one whose vector is identical."
        )
    if table["overflow"] is not None:
        notes.append(f"{table['collisions']} took {table['moved_by_policy']:,} items off their nearest code.")
    if items_without_sid:
        notes.append(f"{items_without_sid:,} more items have no SID.")
    title = f"{table['items']:,} items, levels {format_levels(table['levels'])}"
    if table["quantizer"] is not None:
        title += f" ({table['quantizer']}, {table['collisions']})"
    return Grid(title, ["", *views], rows, notes)


def tabulate_levels(usage: CodeUsage, title: str = "Levels") -> Grid:
    """Lay out how each level uses its codes."""
    header = ["level", "codes", "used", "entropy\n(bits)", "Gini", "largest\ncode"]
    rows = [
        [
            str(number),
            f"{level['size']:,}",
            _format_share(level["share_used"]),
            f"{level['entropy_bits']:.2f}",
            f"{level['gini']:.3f}",
            _format_share(level["largest_share"]),
        ]
        for number, level in enumerate(usage["by_level"], 1)
    ]
    if usage["prefix_agreement"]:
        header += ["related items\nshare the prefix", "against\nrandom pairs"]
        for row, agreement in zip(rows, usage["prefix_agreement"], strict=False):
            lift = "" if agreement["lift"] is None else f"{agreement['lift']:,.1f}x"
            row += [f"{agreement['related']:.2%}", lift]
    if usage["before_suffix"] is not None:
        rows[-1][0] = "suffix"
        rows[-1] += [""] * (len(header) - len(rows[-1]))
    return Grid(title, header, rows)


def tabulate_hitrate(table: TableStatistics) -> Iterator[Grid]:
    """Lay out the embedding hitrate, if it was measured."""
    details = table["hitrate"]
    of_vectors = table["embedding_hitrate"]
    of_codes = table["quantized_hitrate"]
    if details is None or of_vectors is None or of_codes is None:
        return
    rows = [
        [
            k,
            format_value(chance),
            f"{format_value(of_vectors[k])} {format_interval(details['embedding_intervals'][k])}",
            f"{format_value(of_codes[k])} {format_interval(details['quantized_intervals'][k])}",
        ]
        for k, chance in details["chance"].items()
    ]
    over = "Over a sample of" if details["sampled"] else "Over"
    note = f"{over} {details['queries']:,} items, with 95% intervals."
    yield Grid("Embedding hitrate", ["K", "chance", "input vectors", "quantized"], rows, [note])


def tabulate_groups(table: TableStatistics) -> Iterator[Grid]:
    """Lay out the SIDs that most items share, if any do."""
    if not table["largest_groups"]:
        return
    rows = [row for group in table["largest_groups"] for row in _format_group(group)]
    title = "Largest groups" if table["before_suffix"] is None else "Largest groups, before the suffix"
    yield Grid(title, ["SID", "shared by", "for example", ""], rows, text_columns=4)


def _format_share(share: float | None) -> str:
    return "" if share is None else f"{share:.1%}"


def _format_collisions(statistics: CollisionStatistics) -> dict[str, str]:
    return {
        "distinct SIDs": f"{statistics['distinct_sids']:,}",
        "items that share a SID": f"{statistics['items_sharing_a_sid']:,}",
        "largest group": f"{statistics['largest_group']:,}",
        "Gini over used SIDs": f"{statistics['gini']:.4f}",
        "Gini over all SIDs": f"{statistics['gini_all_codes']:.6f}",
    }


def _format_group(group: Group) -> Sequence[list[str]]:
    """Give a group one row or, with titles, a row for each example."""
    heading = ["-".join(map(str, group["sid"])), f"{group['items']:,} items"]
    if "titles" not in group:
        return [[*heading, ", ".join(group["examples"]), ""]]
    rows = []
    for item, title in zip(group["examples"], group["titles"], strict=True):
        rows.append([*heading, item, (title or "")[:_LONGEST_TITLE]])
        heading = ["", ""]
    return rows


def _tabulate_verdict(verdict: Verdict) -> Grid:
    notes = [f"{each['severity'].capitalize()}: {each['what']} {each['advice']}" for each in verdict["findings"]]
    return Grid(verdict["summary"], [], [], notes)


def _format_sweep_row(row: SweepRow, input_name: str) -> dict[str, str]:
    """Format the cells of one table, under their headings."""
    cells = {
        "input": input_name,
        "quantizer": row["quantizer"] or "",
        "levels": row["shape"],
        "policy": row["collisions"] or "",
    }
    if row["trained"] is not None and row["embedding_hitrate"]:
        k, hitrate = next(iter(row["embedding_hitrate"].items()))
        cells[f"embedding\nhitrate@{k}"] = format_value(hitrate)
    for k, hitrate in (row["quantized_hitrate"] or {}).items():
        cells[f"quantized\nhitrate@{k}"] = format_value(hitrate)
    if row["prefix_agreement"]:
        cells["prefix\nagreement"] = f"{row['prefix_agreement'][0]['lift'] or 0:.1f}x"
    collisions = row["before_suffix"] or row
    cells["variance\nexplained"] = _format_share(row["variance_explained"])
    cells["share\na SID"] = _format_share(collisions["items_sharing_a_sid"] / row["items"])
    cells["Gini"] = f"{collisions['gini']:.3f}"
    if row["trained"] is not None:
        value = format_value(row["trained"]["metrics"]["HR@100"], percent=True)
        interval = format_interval(row["trained"]["intervals"]["HR@100"], percent=True)
        cells["trained: validation\nHR@100 under forge"] = f"{value} {interval}"
        for metric in ("HR@20", "HR@500", "HR@1000"):
            cells[metric] = format_value(row["trained"]["metrics"][metric], percent=True)
    problems = [finding["name"] for finding in row["verdict"]["findings"] if finding["severity"] == "problem"]
    cells["problems"] = ", ".join(dict.fromkeys(problems))
    return cells


def _explain_sweep(result: SweepResult) -> Iterator[str]:
    rows = result["results"]
    yield "`random` is the control. Sharing and Gini are before any suffix. Prefix agreement is at the first level."
    if not rows[-1]["control"]:
        yield "The control is not last: the tables below it are no better than random codes by this measure."
    if any(row["judged_on_learned_pairs"] for row in rows):
        yield "Some tables learned from the pairs that judge them, which flatters them. Use --log, or other pairs."
    if rows[0]["quantized_hitrate"] is None and len({row["input"] for row in rows}) > 1:
        yield "Variance does not compare between inputs. Give --log or --pairs to rank them by hitrate."
    if result["out"] is not None:
        yield f"The best is saved in {result['out']}"


def _tabulate_drift(drift: Drift) -> Grid:
    rows = [
        ["error of the items that were fitted on", f"{drift['mse_at_build']:.4g}"],
        ["error of the new items", f"{drift['mse_new']:.4g}"],
        ["shift in first codes", _format_share(drift["first_code_shift"])],
        ["shift that chance alone can give", _format_share(drift["first_code_shift_by_chance"])],
    ]
    return Grid("Drift", ["", ""], rows, ["Items that were not fitted on always have a somewhat larger error."])


def _tabulate_refit(refit: Refit) -> Grid:
    rows = [
        [f"error of {refit['held_out_new_items']:,} held-out new items, now", f"{refit['mse_new_now']:.4g}"],
        ["their error after a refit", f"{refit['mse_new_after']:.4g}"],
        ["their error now, if they were like the old items", f"{refit['mse_without_drift']:.4g}"],
        ["SIDs that it would change", _format_share(refit["sids_changed"])],
        ["items that it would take out of their first-level group", _format_share(refit["regrouped"])],
    ]
    return Grid(f"What a refit on {refit['items']:,} items would change", ["", ""], rows)
