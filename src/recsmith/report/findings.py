"""What a comparison shows, in plain words."""

from recsmith.report.wording import Row, figure, span


def findings(comparison: Row) -> list[str]:
    """`comparison` sets every model against the one with the best test figure."""
    protocol = comparison["protocol"]
    metric = comparison["metric"]
    best, *others = sorted(
        comparison["models"], key=lambda model: (model["model"] != comparison["baseline"], -model["mean"])
    )
    name = best["model"]
    figures = f"{figure(best['mean'], protocol)} {span(best['interval'], protocol)} under the {protocol} protocol"
    if not others:
        return [f"{name} has a test {metric} of {figures}. Add models to see how good that is."]
    gaps = {pair["model"]: pair for pair in comparison["differences"]}
    gap = gaps[others[0]["model"]]
    second = others[0]["model"]
    lead = f"{figure(-gap['mean'], protocol)} {span((-gap['high'], -gap['low']), protocol)}"
    verdict = "is significant" if gap["significant"] else "is not significant: on other users, it could go either way"
    return [
        f"{name} did best, with a test {metric} of {figures}.",
        f"Its lead over {second}, {lead}, {verdict}.",
        _cheapest(best, [model for model in others if not gaps[model["model"]]["significant"]], gaps),
    ]


def _cheapest(best: Row, close: list[Row], gaps: Row) -> str:
    if not close:
        return "Every other model is significantly worse, so a cheaper one costs accuracy."
    cheapest = min([best, *close], key=lambda model: model["latency_seconds"])
    own, theirs = (f"{1000 * model['latency_seconds']:.2g} ms" for model in (cheapest, best))
    if cheapest is best:
        return f"{best['model']} is also the cheapest to serve of the models that are not significantly worse."
    loss = -gaps[cheapest["model"]]["low"] / (best["mean"] or 1)
    return (
        f"The cheapest model that is not significantly worse is {cheapest['model']}: {own} a request against {theirs}. "
        f"It could still be up to {min(loss, 1):.0%} behind."
    )


def caveats(comparison: Row) -> list[str]:
    notes = ["Brackets hold 95% intervals over users. Tests are paired, with Holm's correction, at the 5% level."]
    if comparison["best_on_validation"] not in (None, comparison["baseline"]):
        notes.append(f"By validation alone, one would have chosen {comparison['best_on_validation']}.")
    if all(len(model["by_seed"]) == 1 for model in comparison["models"]):
        notes.append("Each model was trained once; --seed 0,1,2 shows how much a seed matters.")
    return notes
