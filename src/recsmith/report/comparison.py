"""The tables of a comparison."""

from recsmith.report.grid import Grid
from recsmith.report.wording import Row, cost_grid, figure, source, span

_SLICE_TITLES = {"item_popularity": "the target's training events", "history_length": "the length of the history"}


def comparison_grids(comparison: Row) -> list[Grid]:
    cost = cost_grid(comparison["models"], comparison["protocol"])
    return [mean_grid(comparison), *difference_grids(comparison), cost, *slice_grids(comparison)]


def difference_grids(comparison: Row) -> list[Grid]:
    return [_difference_grid(comparison)] if comparison["differences"] else []


def slice_grids(comparison: Row) -> list[Grid]:
    return [_slice_grid(comparison, name) for name in comparison["slices"]]


def mean_grid(comparison: Row) -> Grid:
    protocol = comparison["protocol"]
    metric = comparison["metric"]
    rows = [
        [
            model["model"],
            figure(model["mean"], protocol),
            span(model["interval"], protocol),
            str(len(model["by_seed"])),
            "" if model["seed_sd"] is None else figure(model["seed_sd"], protocol),
        ]
        for model in comparison["models"]
    ]
    users = f"{'a sample of ' * comparison['sampled']}{comparison['queries']:,} users"
    notes = [f"{protocol}: {comparison['candidates']}."]
    if metric == "MRR":
        beams = (model for model in comparison["models"] if model["beam_width"])
        notes += [f"The MRR of {model['model']} is cut off at its beam of {model['beam_width']:,}." for model in beams]
    title = f"Test {metric} under {protocol} on {source(comparison['data'])}: {users}"
    return Grid(title, ["model", metric, "95% interval", "seeds", "sd over seeds"], rows, notes)


def _difference_grid(comparison: Row) -> Grid:
    protocol = comparison["protocol"]
    rows = [
        [
            f"{pair['model']} - {pair['against']}",
            figure(pair["mean"], protocol, "+"),
            span((pair["low"], pair["high"]), protocol, "+"),
            f"{pair['p_holm']:.3f}" if pair["p_holm"] >= 0.001 else "<0.001",
            ("better" if pair["mean"] > 0 else "worse") if pair["significant"] else "not shown",
        ]
        for pair in comparison["differences"]
    ]
    note = (
        "Paired over users, each averaged over seeds. p is corrected for these rows by Holm's method; the intervals "
        "are not. Neither covers the spread over seeds."
    )
    return Grid(
        f"Differences in {comparison['metric']}", ["pair", "difference", "95% interval", "p", "at 5%"], rows, [note]
    )


def _slice_grid(comparison: Row, name: str) -> Grid:
    bands = comparison["slices"][name]
    ends = [" to ".join(map(str, sorted({band["from"], band["to"]}))) for band in bands]
    header = [f"{end}\n({band['queries']:,} users)" for end, band in zip(ends, bands, strict=True)]
    rows = [
        [model["model"], *(figure(band["values"][model["model"]], comparison["protocol"]) for band in bands)]
        for model in comparison["models"]
    ]
    return Grid(f"{comparison['metric']} by {_SLICE_TITLES[name]}", ["model", *header], rows)
