"""Look for a setting in which pretrained layers beat the same layers drawn at random, over three seeds."""

import argparse
from collections import defaultdict
from collections.abc import Callable

import numpy as np
import polars as pl
import torch
from harness import RUNS, find_items, find_log, print_table
from transformers import AutoTokenizer

import recsmith
from recsmith.core.hashing import hash_ids
from recsmith.evaluation.statistics import paired_difference
from recsmith.nn import backbone

DATA = "amazon18-scientific-multimodal"
OTHER_SHOP = "amazon14-beauty"
WORKSPACE = RUNS / "pretraining"
SEEDS = (0, 1, 2)
TEACHER = {"layers": 4, "max_epochs": 3, "time_budget": None, "validation_users": 1000}
FEW_USERS = 700
OTHER_USERS = 1000
RARE = 5
"""A rare item has at least one training event, and at most this many."""
ENCODER_LAYERS = 8
ENCODER_TOKENS = 48
TEXTS_AT_ONCE = 32

Pair = tuple[recsmith.Evaluation, recsmith.Evaluation]
"""The tests of a model with pretrained layers, and of its control."""
Groups = dict[str, np.ndarray]
"""Which test users count, by the name of a row."""


def read_log(name: str, users: int | None = None) -> pl.DataFrame:
    """Read a log, or the events of some of its users. Ids get the name of their shop, so that two can be joined."""
    log = pl.read_csv(find_log(name), infer_schema=False)
    log = log.select(user_id=f"{name}/" + pl.col("user_id"), item_id=f"{name}/" + pl.col("item_id"))
    everyone = log["user_id"].unique(maintain_order=True)
    return log.filter(pl.col("user_id").is_in(everyone[np.argsort(hash_ids(everyone))[:users]].implode()))


def read_items(name: str) -> pl.DataFrame:
    """Read an item table, with the ids of `read_log`."""
    items = pl.read_csv(find_items(name), infer_schema=False)
    return items.select(item_id=f"{name}/" + pl.col("item_id"), text=pl.nth(1))


def group_by_rarity(split: recsmith.Split, label: str) -> Groups:
    """Group the test users by how often training saw their target."""
    events = np.bincount(split.train.values, minlength=len(split.catalogue))[split.test.targets.values]
    groups = {"all items": events >= 0, "rare items": (events > 0) & (events <= RARE), "new items": events == 0}
    return {f"{label}, {name}": group for name, group in groups.items()}


def compare_teachers(split: recsmith.Split, seed: int) -> Pair:
    """Train `teacher` and `teacher-untrained` on one base."""
    base = recsmith.SASRecContent(seed=seed).fit(split, workspace=WORKSPACE)
    pretrained, untrained = (
        recsmith.evaluate(kind(seed=seed, **TEACHER).fit(split, base=base), split)
        for kind in (recsmith.Teacher, recsmith.TeacherUntrained)
    )
    return pretrained, untrained


@torch.no_grad()
def pool_states(texts: pl.Series, seed: int | None) -> np.ndarray:
    """Encode texts as the mean of the backbone's states. With a seed, its layers are drawn at random first."""
    decoder = backbone.load_decoder(backbone.DEFAULT_BACKBONE, ENCODER_LAYERS, 1, False, torch.device("cpu")).eval()
    if seed is not None:
        torch.manual_seed(seed)
        backbone.redraw_layers(decoder)
    tokenizer = AutoTokenizer.from_pretrained(backbone.DEFAULT_BACKBONE, pad_token="<|endoftext|>")
    vectors = []
    for part in texts.fill_null("").to_frame().iter_slices(TEXTS_AT_ONCE):
        # The first token's state is far larger than any other, so it is spent on a word that all texts share.
        prompts = [f"Product: {text}" for text in part.to_series()]
        batch = tokenizer(prompts, padding=True, truncation=True, max_length=ENCODER_TOKENS, return_tensors="pt")
        mask = batch.attention_mask[:, 1:, None]
        vectors.append((decoder(**batch).last_hidden_state[:, 1:] * mask).sum(dim=1) / mask.sum(dim=1))
    return torch.cat(vectors).numpy()


def study_teacher() -> tuple[Callable[[int], Pair], Groups]:
    """The whole log, with a tenth of the items made new."""
    split = recsmith.load(read_log(DATA), items=read_items(DATA), new_items=0.1).splits()[0]
    return lambda seed: compare_teachers(split, seed), group_by_rarity(split, "Teacher")


def study_little_data() -> tuple[Callable[[int], Pair], Groups]:
    """A quarter of the users."""
    split = recsmith.load(read_log(DATA, FEW_USERS), items=read_items(DATA)).leave_one_out()
    return lambda seed: compare_teachers(split, seed), {"Teacher, little data": np.ones(len(split.test), bool)}


def study_transfer() -> tuple[Callable[[int], Pair], Groups]:
    """The same users, trained on together with those of another shop."""
    log = pl.concat([read_log(DATA, FEW_USERS), read_log(OTHER_SHOP, OTHER_USERS)])
    split = recsmith.load(log, items=pl.concat([read_items(DATA), read_items(OTHER_SHOP)])).leave_one_out()
    own_users = split.test.users.str.starts_with(DATA).to_numpy()
    return lambda seed: compare_teachers(split, seed), {"Teacher, little data and another shop's": own_users}


def study_encoder() -> tuple[Callable[[int], Pair], Groups]:
    """The backbone encodes the items' text for `sasrec-content`, with a tenth of the items made new."""
    split = recsmith.load(read_log(DATA), items=read_items(DATA), new_items=0.1).splits()[0]
    pretrained = pool_states(split.catalogue.texts, None)

    def test(vectors: np.ndarray | None, seed: int) -> recsmith.Evaluation:
        given = split if vectors is None else split.with_catalogue(split.catalogue.with_vectors(vectors))
        model = recsmith.SASRecContent(seed=seed).fit(given, workspace=WORKSPACE)
        evaluation = recsmith.evaluate(model, given)
        source = "the default encoder" if vectors is None else "pretrained" if vectors is pretrained else "random"
        print(f"{source}: validation {model.record.validation_score:.4f}, test {evaluation.metrics['MRR']:.4f}")
        return evaluation

    def compare(seed: int) -> Pair:
        test(None, seed)
        return test(pretrained, seed), test(pool_states(split.catalogue.texts, seed), seed)

    return compare, group_by_rarity(split, "Item encoder")


STUDIES = {"encoder": study_encoder, "teacher": study_teacher, "little": study_little_data, "transfer": study_transfer}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--studies", choices=STUDIES, nargs="+", default=list(STUDIES))
    options = parser.parse_args()

    values = defaultdict(list)
    for name in options.studies:
        compare, groups = STUDIES[name]()
        for seed in SEEDS:
            pair = compare(seed)
            print(f"{name}, seed {seed}:", *(f"{each.metrics['MRR']:.4f}" for each in pair), flush=True)
            for label, group in groups.items():
                values[label].append([each.per_query("MRR")[group] for each in pair])

    rows = []
    for label, seeds in values.items():
        sides = np.array(seeds).swapaxes(0, 1)  # (2, seeds, users)
        gap = paired_difference(*sides)
        means = [f"{side.mean():.4f}" for side in sides]
        lead = f"{gap.mean:+.4f} ({gap.low:+.4f} to {gap.high:+.4f})"
        rows.append([label, f"{sides.shape[2]:,}", *means, lead])
    print_table(["Setting", "Users", "Pretrained", "Random layers", "Lead"], rows)


if __name__ == "__main__":
    main()
