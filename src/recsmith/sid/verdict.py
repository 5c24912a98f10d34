"""What the figures of a SID table mean, in plain words, and what to try next. The thresholds are rules of thumb."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass
from typing import Any, Literal

from recsmith.core.semantic_ids import format_levels

Figures = Mapping[str, Any]

SMALL_SPACE = "code space too small"
_COLLAPSED = 0.25
"""A level has collapsed if its entropy is that of fewer than this share of the codes that it could fill."""
_MANY_COLLISIONS = 0.3
_SOME_COLLISIONS = 0.05
_MANY_MOVED = 0.3
_SMALLEST_LIFT = 1.5
_HITRATE_KEPT = 0.6
_FEWEST_QUERIES = 100


@dataclass(frozen=True)
class Finding:
    name: str
    severity: Literal["problem", "note"]
    what: str
    advice: str


def verdict_on(figures: Figures) -> dict[str, Any]:
    findings = [each for rule in (_space, _collapse, _collisions, _meaning, _gaps) for each in rule(figures)]
    return summarised(findings, "No problem found in what was measured.")


def summarised(findings: list[Finding], all_clear: str) -> dict[str, Any]:
    problems = list(dict.fromkeys(each.name for each in findings if each.severity == "problem"))
    return {
        "healthy": not problems,
        "summary": f"Needs attention: {', '.join(problems)}." if problems else all_clear,
        "findings": [asdict(each) for each in sorted(findings, key=lambda each: each.severity != "problem")],
    }


def _semantic_levels(figures: Figures) -> list[int]:
    return figures["levels"][:-1] if figures["before_suffix"] else figures["levels"]


def _space(figures: Figures) -> Iterator[Finding]:
    levels = _semantic_levels(figures)
    overflow = figures["overflow"]
    room = math.prod(levels) * (overflow["cap"] if overflow else 1)
    if room < figures["items"]:
        what = f"{format_levels(levels)} has room for {room:,} items, and there are {figures['items']:,}."
        yield Finding(SMALL_SPACE, "problem", what, "Use more or larger --levels.")
    if overflow and overflow["prefixes"]:
        fullest = overflow["fullest"][0]
        yield Finding(
            "overflow",
            "problem",
            f"{overflow['items_over_cap']:,} items exceed the cap of {overflow['cap']} a SID, under "
            f"{overflow['prefixes']:,} prefixes. The fullest, {fullest['prefix']}, has {fullest['items']:,} items.",
            "No item was dropped. Raise the cap, enlarge the last level, or use --collisions suffix.",
        )


def _collapse(figures: Figures) -> Iterator[Finding]:
    counts_in_turn = str(figures["collisions"]).startswith("random")
    levels = figures["by_level"][: len(_semantic_levels(figures)) - counts_in_turn]
    whole = figures["items_with_vector"] == figures["items"]
    distinct = figures["distinct_vectors"] if whole else figures["items"]
    prefixes = 0
    for number, level in enumerate(levels, 1):
        effective = 2 ** level["entropy_bits"]
        could_fill = min(level["size"], distinct)
        if prefixes >= distinct:
            what = f"The levels before level {number} already tell every distinct item apart."
            yield Finding("more codes than needed", "note", what, "Fewer or smaller --levels would share more.")
            return
        if effective < _COLLAPSED * could_fill or (could_fill > 1 and level["largest_share"] > 0.9):
            yield Finding(
                "collapse",
                "problem",
                f"Level {number} has collapsed: it uses {level['codes_used']:,} of {level['size']:,} codes, with "
                f"the entropy of {effective:,.0f}. One code holds {level['largest_share']:.0%} of the items.",
                "Look for repeated or extreme vectors. With rq-vae, balance and revive codes, or use rq-kmeans.",
            )
        prefixes = level["prefixes"]


def _collisions(figures: Figures) -> Iterator[Finding]:
    items = figures["items"]
    suffixed = figures["before_suffix"]
    cap = (figures["overflow"] or {}).get("cap")
    counts = suffixed or figures
    identical = figures["collisions_of_identical_vectors"] or 0
    share = counts["items_sharing_a_sid"] / items
    if share > _SOME_COLLISIONS and cap is None:
        what = f"{share:.0%} of the items share a SID, up to {counts['largest_group']:,} on one"
        what += ", and only the suffix tells them apart." if suffixed else ", and a generator cannot tell them apart."
        advice = "Use more or larger --levels" + ("." if suffixed else ", or --collisions suffix or knn:1.")
        if identical > counts["items_sharing_a_sid"] / 2:
            advice = "Most have identical vectors, which no quantizer can part: embed more fields, or merge duplicates."
        yield Finding("collisions", "problem" if share > _MANY_COLLISIONS else "note", what, advice)
    if (distinct := figures["distinct_vectors"]) and distinct < (1 - _SOME_COLLISIONS) * figures["items_with_vector"]:
        yield Finding(
            "identical vectors",
            "problem" if distinct < (1 - _MANY_COLLISIONS) * figures["items_with_vector"] else "note",
            f"{figures['items_with_vector']:,} items have only {distinct:,} distinct vectors.",
            "Look for empty or repeated item text.",
        )
    if cap and not figures["collisions"].startswith("random") and figures["moved_by_policy"] > _MANY_MOVED * items:
        what = f"The policy took {figures['moved_by_policy']:,} items off their nearest code."
        yield Finding("many items moved", "note", what, "Use more or larger --levels, or raise the cap.")


def _meaning(figures: Figures) -> Iterator[Finding]:
    agreement = figures["prefix_agreement"]
    hitrate = figures["hitrate"]
    if agreement and (lift := agreement[0]["lift"]) is not None and lift < min(_SMALLEST_LIFT, _ceiling(agreement)):
        yield Finding(
            "meaningless prefixes",
            "problem",
            f"Related items share a first code {lift:.2f} times as often as any two items do.",
            "Check that vectors and ids belong together, and let the vectors learn from behaviour: `embed --log`.",
        )
    if not hitrate or hitrate["queries"] < _FEWEST_QUERIES:
        return
    k = next(iter(hitrate["chance"]))
    chance = hitrate["chance"][k]
    given = figures["embedding_hitrate"][k]
    kept = figures["quantized_hitrate"][k]
    if chance < 0.5 and given < _SMALLEST_LIFT * chance:
        what = f"The vectors themselves find {given:.1%} of related items in {k} neighbours; chance is {chance:.1%}."
        yield Finding("weak vectors", "problem", what, "Embed more fields, or learn from behaviour: `embed --log`.")
    elif kept < _HITRATE_KEPT * given:
        what = f"Quantizing lowers the hitrate@{k} from {given:.1%} to {kept:.1%}."
        yield Finding("lossy codes", "note", what, "Compare larger --levels and other quantizers with `sid sweep`.")


def _ceiling(agreement: list[Figures]) -> float:
    """With very few first codes, even good ones cannot reach the usual lift."""
    return 1 + (1 / agreement[0]["random"] - 1) / 10


def _gaps(figures: Figures) -> Iterator[Finding]:
    if figures["judged_on_learned_pairs"]:
        what = "The vectors or SIDs learned from the pairs that judge them, so hitrate and agreement are too high."
        yield Finding("judged on its own pairs", "note", what, "Inspect with other --pairs, or use --log.")
    if figures["levels_guessed"]:
        what = f"The levels were taken from the largest codes: {format_levels(figures['levels'])}."
        yield Finding("levels guessed", "note", what, "Give the real ones with --levels: unused codes may be hidden.")
    if figures["items_with_vector"] not in (None, figures["items"]):
        among = f"the {figures['items_with_vector']:,} items whose vectors are at hand"
        if figures["hitrate"] and figures["hitrate"]["among"] < figures["items"]:
            advice = "Fewer items give a higher hitrate. Give all: --embeddings."
            yield Finding("some vectors only", "note", f"Error and hitrate are among {among}.", advice)
        else:
            yield Finding("some vectors only", "note", f"Figures of the vectors are among {among}.", "")
    if figures["prefix_agreement"] is None:
        what = "Whether related items get related SIDs was not measured."
        yield Finding("meaning not measured", "note", what, "Give --log or --pairs, and the vectors.")


def findings_on_drift(report: Figures) -> list[Finding]:
    """Of an append."""
    findings = []
    drift = report["drift"]
    refit = report["refit"]
    advice = "Plan a new `sid build`, and train the generator again: a refit changes SIDs."
    if refit and refit["mse_new_now"] > 1.25 * refit["mse_without_drift"] + 1e-12:
        what = (
            f"New items have an error of {refit['mse_new_now']:.3g}, against {refit['mse_without_drift']:.3g} for "
            f"unseen items like the old. A refit would make it {refit['mse_new_after']:.3g}."
        )
        helps = refit["mse_new_after"] < 0.9 * refit["mse_new_now"] and refit["held_out_new_items"] >= 10
        findings.append(Finding("drift", "problem" if helps else "note", what, advice if helps else "Keep watching."))
    if drift and drift["first_code_shift"] > drift["first_code_shift_by_chance"] + 0.15:
        what = f"New items crowd into other first codes than the old: a shift of {drift['first_code_shift']:.0%}."
        findings.append(Finding("shift", "note", what, "Expected if they are of a few kinds. Watch the collisions."))
    if changed := report["changed_vectors"]:
        what = f"{changed:,} published items came with another vector than before. They keep their SIDs."
        findings.append(Finding("changed vectors", "note", what, "If the encoder changed, build again instead."))
    return findings
