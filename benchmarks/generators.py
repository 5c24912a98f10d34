"""Measure `generator-lm` on Amazon Scientific, and time both generators beside transformers' `generate`."""

import time
from collections import defaultdict
from collections.abc import Callable
from functools import partial

import numpy as np
import torch
import transformers
from harness import RUNS, Verdicts, find_log, make_data_arguments, measure_recsmith

import recsmith
from recsmith.report.grid import as_markdown
from recsmith.report.plots import lines
from recsmith.report.results import headline_grid

DATA = "amazon18-scientific"
FOLDER = RUNS / "generators"
BEAM_WIDTH = 20
HISTORY_LENGTH = 20
BATCH_SIZE = 16
TEST_USERS = 2000


class Vocabulary:
    """A SID table as tokens: one for each code of each level, and a last one for padding."""

    def __init__(self, table: recsmith.SemanticIds) -> None:
        self.item_tokens = table.codes + np.cumsum([0, *table.levels[:-1]])
        self.padding = sum(table.levels)
        self.depth = len(table.levels)
        self.config = {"vocab_size": self.padding + 1, "pad_token_id": self.padding, "eos_token_id": None}
        self.children = defaultdict(set)
        for sid in self.item_tokens.tolist():
            for level, token in enumerate(sid):
                self.children[tuple(sid[:level])].add(token)

    def list_allowed(self, prompt_length: int, _row: int, tokens: torch.Tensor) -> list[int]:
        """Return the tokens that continue a valid SID, as `prefix_allowed_tokens_fn` must."""
        prefix = tuple(tokens[prompt_length:].tolist())
        return list(self.children[prefix]) or [self.padding]


@torch.no_grad()
def generate(model: transformers.PreTrainedModel, vocabulary: Vocabulary, queries: recsmith.Queries) -> np.ndarray:
    """Return each history's best SID. Histories of like length share a batch, as they do in recsmith's search."""
    histories = queries.histories.tail(HISTORY_LENGTH).tolist()
    prompts = [vocabulary.item_tokens[history].ravel().tolist() for history in histories]
    order = sorted(range(len(prompts)), key=lambda row: len(prompts[row]))
    best = np.empty((len(prompts), vocabulary.depth), np.int64)
    for start in range(0, len(order), BATCH_SIZE):
        batch = order[start : start + BATCH_SIZE]
        longest = len(prompts[batch[-1]])
        inputs = torch.tensor([[vocabulary.padding] * (longest - len(prompts[row])) + prompts[row] for row in batch])
        prompt_length = 1 if model.config.is_encoder_decoder else longest
        sequences = model.generate(
            inputs,
            attention_mask=inputs != vocabulary.padding,
            num_beams=BEAM_WIDTH,
            num_return_sequences=BEAM_WIDTH,
            max_new_tokens=vocabulary.depth,
            do_sample=False,
            renormalize_logits=True,
            pad_token_id=vocabulary.padding,
            prefix_allowed_tokens_fn=partial(vocabulary.list_allowed, prompt_length),
        )
        best[batch] = sequences[::BEAM_WIDTH, -vocabulary.depth :].numpy()
    return best


def build_untrained_t5(vocabulary: Vocabulary) -> transformers.PreTrainedModel:
    """Build a T5 of TIGER's size with random weights, which serves for timing only."""
    shape = {"d_model": 128, "d_kv": 64, "d_ff": 1024, "num_layers": 4, "num_heads": 6}
    config = transformers.T5Config(**shape, **vocabulary.config, decoder_start_token_id=vocabulary.padding)
    return transformers.T5ForConditionalGeneration(config).eval()


def copy_to_transformers(model: recsmith.GeneratorLM, vocabulary: Vocabulary) -> transformers.PreTrainedModel:
    """Put the weights of a trained `generator-lm` into a plain causal language model."""
    network = model.network
    options = network.backbone.config.to_dict() | vocabulary.config | {"tie_word_embeddings": False}
    config = transformers.AutoConfig.for_model(**options)
    copy = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.float32).eval()
    embeddings = torch.cat([*network.code_embeddings, network.start[None]]).detach()
    copy.model.load_state_dict(network.backbone.state_dict() | {"embed_tokens.weight": embeddings * network.scales[0]})
    copy.lm_head.weight.data = embeddings * network.scales[1]
    return copy


def measure_users_a_second(serve: Callable[[recsmith.Queries], object], queries: recsmith.Queries) -> float:
    """Time a search over the queries, after one batch to warm up."""
    serve(queries.take(slice(BATCH_SIZE)))
    started = time.perf_counter()
    serve(queries)
    return len(queries) / (time.perf_counter() - started)


def check_accuracy(verdicts: Verdicts) -> None:
    """Train both generators into the folder, and check that `generator-lm` beats popularity."""
    flags = ["--models", "popularity,generator,generator-lm", "--protocols", "full", "--test-users", TEST_USERS]
    flags += ["--set", f"beam_width={BEAM_WIDTH}"]
    run = measure_recsmith("run", *make_data_arguments(DATA), *flags, "--out", FOLDER)
    print(as_markdown(headline_grid(run.output)))
    hit_rates = {row["model"]: row["metrics"]["HR@10"] for row in run.output["results"]}
    verdicts.check_at_least("generator-lm / popularity, HR@10", hit_rates["generator-lm"] / hit_rates["popularity"], 1)
    verdicts.check_at_most("minutes", run.seconds / 60, 30)


def check_speed(
    generator: recsmith.Generator, generator_lm: recsmith.GeneratorLM, queries: recsmith.Queries, verdicts: Verdicts
) -> None:
    """Time each generator beside `generate`, which must find the same SIDs when it has the same weights."""
    vocabulary = Vocabulary(generator_lm.semantic_ids)
    same_weights = copy_to_transformers(generator_lm, vocabulary)
    sample = queries.take(slice(64))
    best_items = generator_lm.recommend(sample, BEAM_WIDTH, keep_seen=True).items[:, 0]
    agrees = (vocabulary.item_tokens[best_items] == generate(same_weights, vocabulary, sample)).all(axis=1)
    verdicts.check_at_least("share of best SIDs on which generate agrees", agrees.mean(), 0.95)

    for model, peer, target in ((generator, build_untrained_t5(vocabulary), 50), (generator_lm, same_weights, 3)):
        search = partial(model.recommend, k=BEAM_WIDTH, keep_seen=True)
        ours = measure_users_a_second(search, queries.take(slice(4096)))
        theirs = measure_users_a_second(partial(generate, peer, vocabulary), queries.take(slice(256)))
        print(f"Users a second: {model.kind} {ours:,.0f}; generate on {type(peer).__name__} {theirs:,.1f}")
        verdicts.check_at_least(f"{model.kind} / generate", ours / theirs, target)


def plot_beam_widths(generator: recsmith.Generator, generator_lm: recsmith.GeneratorLM, split: recsmith.Split) -> None:
    """Write the chart of hit rate against time a user, which the manual shows as docs/beam.svg."""
    curves = defaultdict(list)
    labels = []
    for model, widths, users in ((generator, (10, 20, 300, 1000), None), (generator_lm, (10, 20, 50, 100), TEST_USERS)):
        name = model.kind if users is None else f"{model.kind}, {users:,} users"
        for width in widths:
            model.settings = model.settings.model_copy(update={"beam_width": width})
            result = recsmith.evaluate(model, split, "full", keep_seen=True, users=users)
            milliseconds = 1000 * result.inference_seconds / len(result.query_ids)
            percent = 100 * result.metrics["HR@10"]
            curves[name].append((milliseconds, percent))
            labels.append((milliseconds, percent, str(width)))
            print(f"{model.kind}, beam {width}: HR@10 {percent:.2f}% at {milliseconds:.2f} ms a user")
    chart = lines(curves, "milliseconds a user, in batches", "test HR@10 (%), history kept", log_x=True, notes=labels)
    (FOLDER / "beam.svg").write_text(chart)


def main() -> None:
    verdicts = Verdicts()
    check_accuracy(verdicts)
    generator = recsmith.load_model(FOLDER / "models/generator")
    generator_lm = recsmith.load_model(FOLDER / "models/generator-lm")
    split = recsmith.load(find_log(DATA)).leave_one_out()
    check_speed(generator, generator_lm, split.test.queries, verdicts)
    plot_beam_widths(generator, generator_lm, split)
    verdicts.exit()


if __name__ == "__main__":
    main()
