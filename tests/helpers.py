"""Small datasets, models and command calls that many tests use."""

import json
import sys
from dataclasses import dataclass
from unittest import mock

import numpy as np
import polars as pl
import torch

from recsmith.cli.main import main
from recsmith.core.arrays import Ragged
from recsmith.core.recommender import Recommender
from recsmith.core.split import Queries
from recsmith.data.filters import build_dataset
from recsmith.models.registry import KINDS

CPU = torch.device("cpu")
TINY = {
    "backbone": "tiny-random",
    "dim": 32,
    "max_epochs": 4,
    "validation_steps": 16,
    "learning_rate": 0.01,
    "averaging_epochs": 0.5,
    "input_dropout": 0.1,
    "dropout": 0.1,
    "output_dropout": 0.1,
    "precision": "fp32",
    "pretraining_epochs": 1,
}
DEPTHS = {"teacher": 2, "teacher-untrained": 2, "student": 1, "teacher-inner": 1, "slmrec": 2, "generator-lm": 1}
DEPTHS |= {"tiger": 1, "p5": 1}


def tiny(kind, **settings):
    """An untrained model that fits in about a second."""
    fields = KINDS[kind].settings_type.model_fields
    small = {key: value for key, value in TINY.items() if key in fields}
    if kind in DEPTHS:
        small["layers"] = DEPTHS[kind]
    if kind in ("bert4rec", "tiger", "p5"):  # only some events of an epoch are targets
        small["max_epochs"] = 12
    if kind in ("tiger", "p5"):
        small |= {"validation_steps": 1000, "max_epochs": 8}
    return KINDS[kind](device="cpu", **small | settings)


class Zoo:
    """Trains each kind of model on one split, once, with its bases."""

    def __init__(self, split, **settings):
        self.split = split
        self.settings = settings
        self.models = {}

    def fit(self, model, **options):
        bases = model.base_types(self.split.catalogue)
        return model.fit(self.split, base=self[bases[0].kind] if bases else None, **options)

    def __getitem__(self, kind):
        if kind not in self.models:
            fields = KINDS[kind].settings_type.model_fields
            self.models[kind] = self.fit(tiny(kind, **{k: v for k, v in self.settings.items() if k in fields}))
        return self.models[kind]


def dataset_of(histories):
    """From a mapping of users to their lists of raw item ids."""
    rows = [(str(user), str(item)) for user, items in histories.items() for item in items]
    return build_dataset(pl.DataFrame(rows, schema=["user", "item"], orient="row"), "test")


def histories_of(dataset):
    ids = dataset.catalogue.ids
    return {user: ids.gather(dataset.histories[row]).to_list() for row, user in enumerate(dataset.users)}


def queries_of(*histories):
    return Queries(Ragged.from_lists(histories))


def random_log(users, items, length, seed=0):
    """Each event is uniform over the items that its user has not had yet."""
    random = np.random.default_rng(seed)
    return dataset_of({user: random.choice(items, length, replace=False) for user in range(users)})


class Scorer(Recommender):
    """A user's own model, from a function of one history to a score for every item."""

    def __init__(self, catalogue, function):
        self.catalogue = catalogue
        self.function = function

    def score(self, queries, candidates=None):
        scores = np.array([self.function(queries.histories[row]) for row in range(len(queries))])
        return scores if candidates is None else np.take_along_axis(scores, candidates, axis=1)


@dataclass
class Outcome:
    status: int
    out: str
    err: str

    @property
    def json(self):
        assert self.status == 0, self.err
        return json.loads(self.out)

    def refuses(self, *words):
        assert (self.status, self.out) == (2, ""), self.err
        for word in words:
            assert word in self.err


def call(capsys, *arguments):
    """Run the command line in this process."""
    capsys.readouterr()
    with mock.patch.object(sys, "argv", ["recsmith", *map(str, arguments)]):
        try:
            main()
            status = 0
        except SystemExit as stop:
            status = stop.code or 0
    return Outcome(status, *capsys.readouterr())


def tiny_flags():
    settings = TINY | {"max_epochs": 2} | {f"{kind}.layers": layers for kind, layers in DEPTHS.items()}
    return [part for key, value in settings.items() for part in ("--set", f"{key}={value}")]


def write_shop(shop, folder):
    """A generated shop as the files that a user would have. Returns the log and the flags that go with it."""
    catalogue = shop.catalogue
    shop.to_frame().drop("split").write_csv(folder / "log.csv")
    pl.DataFrame({"item_id": catalogue.ids, "title": catalogue.titles}).write_csv(folder / "items.csv")
    pl.DataFrame({"item_id": catalogue.ids, "embedding": catalogue.vectors}).write_parquet(folder / "vectors.parquet")
    return [folder / "log.csv", "--items", folder / "items.csv", "--embeddings", folder / "vectors.parquet"]


def clustered(items, width=8, clusters=12, seed=0, prefix="i"):
    """Ids, and vectors around centres that are the same for every seed."""
    random = np.random.default_rng(seed)
    centres = np.random.default_rng(99).normal(size=(clusters, width))
    vectors = centres[np.arange(items) % clusters] + 0.3 * random.normal(size=(items, width))
    return [f"{prefix}{number}" for number in range(items)], vectors.astype(np.float32)


def write_vectors(path, ids, vectors):
    pl.DataFrame({"item_id": ids, "embedding": vectors}).write_parquet(path)
    return path


def sids_of(table):
    return dict(zip(table.ids, map(tuple, table.codes.tolist()), strict=True))


def write_shards(folder, table):
    """As three files, of which one is text."""
    folder.mkdir()
    for number, part in enumerate(table.iter_slices(table.height // 3 + 1)):
        part.write_ndjson(folder / "1.jsonl") if number == 1 else part.write_parquet(folder / f"{number}.parquet")
    return folder


def write_empty_chart(_figure, file, **_options):
    """Stand in for `Figure.savefig` where a test does not look at the charts, which are slow to draw."""
    file.write("<svg></svg>")
