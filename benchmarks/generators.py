"""`generator-lm` on Amazon Scientific, and the speed of both generators beside transformers' `generate`, at beam 20."""

import sys
import time
from collections import defaultdict
from collections.abc import Callable

import numpy as np
import torch
import transformers
from harness import RUNS, Verdicts, log_and_items
from harness import recsmith as command

import recsmith
from recsmith.report.grid import as_markdown
from recsmith.report.plots import lines
from recsmith.report.results import headline_grid

FOLDER = RUNS / "generators"
BEAM = 20
HISTORY = 20
BATCH = 16
flags = ["--models", "popularity,generator,generator-lm", "--protocols", "full", "--test-users", 2000]
run = command("run", *log_and_items("amazon18-scientific"), *flags, "--set", f"beam_width={BEAM}", "--out", FOLDER)
print(as_markdown(headline_grid(run.output)))
rows = {row["model"]: row for row in run.output["results"]}
verdicts = Verdicts()
gain = rows["generator-lm"]["metrics"]["HR@10"] / rows["popularity"]["metrics"]["HR@10"]
verdicts.at_least("generator-lm / popularity, HR@10", gain, 1)
verdicts.at_most("minutes", run.seconds / 60, 30)

small, language = (recsmith.load_model(FOLDER / "models" / name) for name in ("generator", "generator-lm"))
everyone = recsmith.load(log_and_items("amazon18-scientific")[0]).leave_one_out().test.queries
table = language.semantic_ids
tokens = table.codes + np.cumsum([0, *table.levels[:-1]])
PAD = sum(table.levels)
DEPTH = len(table.levels)
children = defaultdict(set)
for sid in map(tuple, tokens.tolist()):
    for depth in range(DEPTH):
        children[sid[:depth]].add(sid[depth])


@torch.no_grad()
def generate(model: transformers.PreTrainedModel, queries: recsmith.Queries) -> list[list[int]]:
    """Each history's best SID. Histories of like length share a batch, as they do in our own search."""
    histories = [tokens[each].ravel().tolist() for each in queries.histories.tail(HISTORY).tolist()]
    best = {}
    order = sorted(range(len(histories)), key=lambda row: len(histories[row]))
    for batch in (order[start : start + BATCH] for start in range(0, len(order), BATCH)):
        longest = len(histories[batch[-1]])
        inputs = torch.tensor([[PAD] * (longest - len(histories[row])) + histories[row] for row in batch])
        skip = 1 if model.config.is_encoder_decoder else longest
        found = model.generate(
            inputs,
            attention_mask=inputs != PAD,
            num_beams=BEAM,
            num_return_sequences=BEAM,
            max_new_tokens=DEPTH,
            do_sample=False,
            renormalize_logits=True,
            pad_token_id=PAD,
            prefix_allowed_tokens_fn=lambda _, so_far, skip=skip: (
                list(children[tuple(so_far[skip:].tolist())]) or [PAD]
            ),
        )
        best |= dict(zip(batch, found[::BEAM, -DEPTH:].tolist(), strict=True))
    return [best[row] for row in range(len(histories))]


def users_a_second(serve: Callable[[recsmith.Queries], object], users: int) -> float:
    serve(everyone.take(slice(BATCH)))
    started = time.perf_counter()
    serve(everyone.take(slice(users)))
    return users / (time.perf_counter() - started)


special = {"vocab_size": PAD + 1, "pad_token_id": PAD, "eos_token_id": None}
shape = {"d_model": 128, "d_kv": 64, "d_ff": 1024, "num_layers": 4, "num_heads": 6, "decoder_start_token_id": PAD}
tiger = transformers.T5ForConditionalGeneration(transformers.T5Config(**shape, **special)).eval()

network = language.network
config = transformers.AutoConfig.for_model(
    **network.backbone.config.to_dict() | special | {"tie_word_embeddings": False}
)
same = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.float32).eval()
vectors = torch.cat([*network.code_embeddings, network.start[None]]).detach()
same.model.load_state_dict(network.backbone.state_dict() | {"embed_tokens.weight": vectors * network.scales[0]})
same.lm_head.weight.data = vectors * network.scales[1]
sample = everyone.take(slice(64))
agreed = (tokens[language.recommend(sample, BEAM, keep_seen=True).items[:, 0]] == generate(same, sample)).all(axis=1)
verdicts.at_least("share of best SIDs on which generate agrees", agreed.mean(), 0.95)

for name, ours, peer, target in (("generator", small, tiger, 50), ("generator-lm", language, same, 3)):
    own = users_a_second(lambda queries, ours=ours: ours.recommend(queries, BEAM, keep_seen=True), 4096)
    theirs = users_a_second(lambda queries, peer=peer: generate(peer, queries), 256)
    print(f"Users a second: {name} {own:,.0f}; generate on {type(peer).__name__} {theirs:,.1f}")
    verdicts.at_least(f"{name} / generate", own / theirs, target)

split = recsmith.load(log_and_items("amazon18-scientific")[0]).leave_one_out()
curves = defaultdict(list)
notes = []
for model, widths, users in ((small, (10, 20, 300, 1000), None), (language, (10, 20, 50, 100), 2000)):
    for width in widths:
        model.settings = model.settings.model_copy(update={"beam_width": width})
        result = recsmith.evaluate(model, split, "full", keep_seen=True, users=users)
        point = 1000 * result.inference_seconds / len(result.query_ids), 100 * result.metrics["HR@10"]
        curves[model.kind + (f", {users:,} users" if users else "")].append(point)
        notes.append((*point, str(width)))
        print(f"{model.kind}, beam {width}: HR@10 {point[1]:.2f}% at {point[0]:.2f} ms a user")
chart = lines(curves, "milliseconds a user, in batches", "test HR@10 (%), history kept", log_x=True, notes=notes)
(FOLDER / "beam.svg").write_text(chart)
sys.exit(verdicts.missed)
