"""The tables of `embed` and the `sid` commands."""

from collections.abc import Iterator
from pathlib import Path

from recsmith.core.semantic_ids import format_levels
from recsmith.report.grid import Grid
from recsmith.report.wording import Row, figure, span


def _percent(share: float | None) -> str:
    return "" if share is None else f"{share:.1%}"


def embedding_grids(result: Row) -> Iterator[Grid]:
    rows = [[name, f"{each['items']:,}", f"{each['width']:,}"] for name, each in result["modalities"].items()]
    notes = [f"Side fields: {', '.join(f'{name} ({kind})' for name, kind in result['side_fields'].items())}."]
    notes = notes if result["side_fields"] else []
    if training := result["training"]:
        notes.append(
            f"Training on {training['pairs']:,} pairs took the validation hitrate@{training['k']} from "
            f"{training['hitrate_before']:.4f} to {training['hitrate_after']:.4f}"
            + ("." if training["used"] else ", so it is not used.")
        )
    notes.append(f"To embed new items in the same space, pass --fusion {result['fusion']}")
    title = f"{result['out']}: {result['items']:,} vectors of {result['dim']} values"
    yield Grid(title, ["modality", "items", "width"], rows, notes)


def inspection_grids(figures: Row) -> Iterator[Grid]:
    yield from (collision_grid(figures), level_grid(figures), *hitrate_grids(figures), *group_grids(figures))
    yield _verdict(figures["verdict"])


def hitrate_grids(figures: Row) -> Iterator[Grid]:
    if hitrate := figures["hitrate"]:
        rows = [
            [k, figure(chance)]
            + [
                f"{figure(figures[f'{kind}_hitrate'][k])} {span(hitrate[f'{kind}_intervals'][k])}"
                for kind in ("embedding", "quantized")
            ]
            for k, chance in hitrate["chance"].items()
        ]
        note = f"Over {'a sample of ' if hitrate['sampled'] else ''}{hitrate['queries']:,} items, with 95% intervals."
        yield Grid("Embedding hitrate", ["K", "chance", "input vectors", "quantized"], rows, [note])


def group_grids(figures: Row) -> Iterator[Grid]:
    if groups := figures["largest_groups"]:
        rows = [row for group in groups for row in _examples(group)]
        title = "Largest groups" + (", before the suffix" if figures["before_suffix"] else "")
        yield Grid(title, ["SID", "shared by", "for example", ""], rows, text_columns=4)


def _examples(group: Row) -> list[list[str]]:
    start = ["-".join(map(str, group["sid"])), f"{group['items']:,} items"]
    if "titles" not in group:
        return [[*start, ", ".join(group["examples"]), ""]]
    named = zip(group["examples"], group["titles"], strict=True)
    return [[*(["", ""] if place else start), item, (title or "")[:70]] for place, (item, title) in enumerate(named)]


def collision_grid(figures: Row) -> Grid:
    views = {"whole SID": figures}
    if figures["before_suffix"]:
        views["before the suffix"] = figures["before_suffix"]
    lines = (
        ("distinct SIDs", "distinct_sids", ","),
        ("items that share a SID", "items_sharing_a_sid", ","),
        ("largest group", "largest_group", ","),
        ("Gini over used SIDs", "gini", ".4f"),
        ("Gini over all SIDs", "gini_all_codes", ".6f"),
    )
    rows = [[label, *(format(view[key], form) for view in views.values())] for label, key, form in lines]
    notes = []
    if figures["mse"] is not None:
        notes.append(
            f"Mean squared error {figures['mse']:.4g}, by {figures['codebooks']} codebooks: "
            f"{_percent(figures['variance_explained']) or 'none'} of the variance is explained. "
            f"{figures['collisions_of_identical_vectors']:,} items collide with one whose vector is identical."
        )
    if figures["overflow"]:
        notes.append(f"{figures['collisions']} took {figures['moved_by_policy']:,} items off their nearest code.")
    if figures.get("items_without_sid"):
        notes.append(f"{figures['items_without_sid']:,} more items have no SID.")
    recipe = f" ({figures['quantizer']}, {figures['collisions']})" if figures["quantizer"] else ""
    return Grid(
        f"{figures['items']:,} items, levels {format_levels(figures['levels'])}{recipe}", ["", *views], rows, notes
    )


def level_grid(figures: Row, title: str = "Levels") -> Grid:
    header = ["level", "codes", "used", "entropy\n(bits)", "Gini", "largest\ncode"]
    rows = []
    agreement = figures["prefix_agreement"] or []
    for number, level in enumerate(figures["by_level"], 1):
        name = "suffix" if figures["before_suffix"] and number == len(figures["by_level"]) else str(number)
        row = [name, f"{level['size']:,}", _percent(level["share_used"]), f"{level['entropy_bits']:.2f}"]
        rows.append([*row, f"{level['gini']:.3f}", _percent(level["largest_share"])])
    for row, shared in zip(rows, agreement, strict=False):
        row += [f"{shared['related']:.2%}", f"{shared['lift']:,.1f}x" if shared["lift"] is not None else ""]
    header += ["related items\nshare the prefix", "against\nrandom pairs"] if agreement else []
    return Grid(title, header, [row + [""] * (len(header) - len(row)) for row in rows])


def _verdict(verdict: Row) -> Grid:
    notes = [f"{each['severity'].capitalize()}: {each['what']} {each['advice']}" for each in verdict["findings"]]
    return Grid(verdict["summary"], [], [], notes)


def sweep_grids(result: Row) -> Iterator[Grid]:
    results = result["results"]
    inputs = {row["input"] for row in results}
    short = len({Path(name).stem for name in inputs}) == len(inputs)
    cutoffs = list(results[0]["quantized_hitrate"] or ())
    rows = []
    for row in results:
        semantic = row["before_suffix"] or row
        problems = row["verdict"]["findings"]
        cells = [Path(row["input"]).stem if short else row["input"], row["quantizer"], row["shape"], row["collisions"]]
        cells += [figure(row["quantized_hitrate"][k]) for k in cutoffs]
        cells += [f"{row['prefix_agreement'][0]['lift'] or 0:.1f}x"] if row["prefix_agreement"] else []
        cells += [_percent(row["variance_explained"]), _percent(semantic["items_sharing_a_sid"] / row["items"])]
        cells += [f"{semantic['gini']:.3f}"]
        if trained := row["trained"]:
            cells += [
                f"{figure(trained['metrics']['HR@100'], 'forge')} {span(trained['intervals']['HR@100'], 'forge')}"
            ]
        rows.append(
            [*cells, ", ".join(dict.fromkeys(each["name"] for each in problems if each["severity"] == "problem"))]
        )
    header = ["input", "quantizer", "levels", "policy", *(f"quantized\nhitrate@{k}" for k in cutoffs)]
    header += ["prefix\nagreement"] if results[0]["prefix_agreement"] else []
    header += ["variance\nexplained", "share\na SID", "Gini"]
    header += ["trained: validation\nHR@100 under forge"] if results[0]["trained"] else []
    notes = ["`random` is the control. Sharing and Gini are before any suffix. Prefix agreement is at the first level."]
    if not results[-1]["control"]:
        notes.append("The control is not last: the tables below it are no better than random codes by this measure.")
    if any(row["judged_on_learned_pairs"] for row in results):
        notes.append(
            "Some tables learned from the pairs that judge them, which flatters them. Use --log, or other pairs."
        )
    if not cutoffs and len(inputs) > 1:
        notes.append("Variance does not compare between inputs. Give --log or --pairs to rank them by hitrate.")
    if result["out"]:
        notes.append(f"The best is saved in {result['out']}")
    title = f"{len(rows)} tables of {results[0]['items']:,} items, by {result['ranked_by']}"
    yield Grid(title, [*header, "problems"], rows, notes, text_columns=4)


def append_grids(report: Row) -> Iterator[Grid]:
    keys = "added", "returned", "retired", "already_there", "unknown_retirements", "appended_since_build"
    rows = [[key.replace("_", " "), f"{report[key]:,}"] for key in keys]
    yield Grid(f"{report['out']}: {report['items']:,} items. No published SID moved.", ["", "items"], rows)
    if drift := report["drift"]:
        rows = [
            ["error of the items that were fitted on", f"{drift['mse_at_build']:.4g}"],
            ["error of the new items", f"{drift['mse_new']:.4g}"],
            ["shift in first codes", _percent(drift["first_code_shift"])],
            ["shift that chance alone can give", _percent(drift["first_code_shift_by_chance"])],
        ]
        yield Grid("Drift", ["", ""], rows, ["Items that were not fitted on always have a somewhat larger error."])
    if refit := report["refit"]:
        rows = [
            [f"error of {refit['held_out_new_items']:,} held-out new items, now", f"{refit['mse_new_now']:.4g}"],
            ["their error after a refit", f"{refit['mse_new_after']:.4g}"],
            ["their error now, if they were like the old items", f"{refit['mse_without_drift']:.4g}"],
            ["SIDs that it would change", _percent(refit["sids_changed"])],
            ["items that it would take out of their first-level group", _percent(refit["regrouped"])],
        ]
        yield Grid(f"What a refit on {refit['items']:,} items would change", ["", ""], rows)
    yield _verdict(report["verdict"])
