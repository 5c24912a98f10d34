"""Runs every command on small generated inputs, and lists the keys of the JSON that it prints."""

import io
import json
import re
import shutil
import sys
from contextlib import chdir, redirect_stdout
from pathlib import Path
from unittest import mock

import polars as pl

from recsmith.cli.main import main
from tests.release.samples import RUN, STORED

_TINY = "--device cpu --set backbone=tiny-random --set dim=8 --set layers=1 --set max_epochs=1 --set precision=fp32"
_CONTENT = "--items items.csv --embeddings vectors.parquet"
_SID = "--levels 2x3 --log log.csv --k 5"

# In order: some read what others wrote.
COMMANDS = {
    "data": f"data log.csv {_CONTENT} --min-interactions 5",
    "data, time split": "data timed.csv --split time",
    "data, stages": "data timed.csv --split stages",
    "data, given split": "data train.csv --validation validation.csv --test test.csv",
    "run": f"run log.csv {_CONTENT} --models popularity,generator,slmrec {_TINY} --out one",
    "run, several seeds": f"run log.csv --models popularity,sasrec --protocols full --seed 0,1 {_TINY} --out seeds",
    "run, time split": f"run timed.csv --split time --models popularity --protocols full {_TINY} --out time",
    "run, warm start": f"run log.csv --models sasrec --protocols full --warm-start seeds/seed-0 {_TINY} --out warm",
    "compare": "compare seeds --all-pairs",
    "recommend, one history": "recommend one/models/popularity --history item-6,unknown",
    "recommend, histories": "recommend one/models/popularity --histories log.csv",
    "recommend, to a file": "recommend one/models/popularity --histories log.csv --out predictions.csv",
    "score": "score predictions.csv --truth truth.csv",
    "embed": "embed fields.parquet --log log.csv --set max_epochs=1 --set dim=4 --cache cache --out fused.parquet",
    "embed, earlier fusion": "embed fields.parquet --fusion fused.fusion --cache cache --out again.parquet",
    "online": "online exposures.csv",
    "sid build": f"sid build old.parquet {_SID} --items items.csv --out sids",
    "sid inspect": "sid inspect sids --log log.csv --k 5 --items items.csv",
    "sid sweep": f"sid sweep vectors.parquet {_SID} --quantizers rq-kmeans --train --set generator.dim=8"
    " --set generator.max_epochs=1 --out best",
    "sid append": "sid append sids vectors.parquet --log log.csv --out appended",
    "sid export": "sid export sids --out sids.csv",
    "sid inspect, a table": "sid inspect sids.csv",
    "score, SIDs": "score ranked.jsonl --truth truth.csv --sids sids.csv",
}

# The keys of these objects are names or numbers from the input.
_BY_DATA = re.compile(r"(^|\.)(by_model|skipped|pvr|allocation\.shares|modalities|side_fields|values)$")
# Null if the warm model never reaches the level, which rounding may decide. `cold` has the same keys.
_MAY_BE_NULL = "warm_start[].warm"


def _write_inputs():
    for name in ("log.csv", "items.csv", "vectors.parquet"):
        shutil.copy(RUN / name, name)
    shutil.copy(STORED / "sids-1/items.parquet", "fields.parquet")
    pl.read_parquet("vectors.parquet").head(20).write_parquet("old.parquet")
    log = pl.read_csv("log.csv")
    place = pl.int_range(pl.len()).over("user_id")
    from_end = pl.len().over("user_id") - place
    timed = log.with_columns(timestamp=1_700_000_000 - 86_400 * from_end.cast(pl.Int64) + pl.int_range(pl.len()))
    # The last event is of an item that training never sees.
    is_last = pl.col("timestamp") == pl.col("timestamp").max()
    timed.with_columns(item_id=pl.when(is_last).then(pl.lit("new")).otherwise("item_id")).write_csv("timed.csv")
    log.filter(from_end > 2).write_csv("train.csv")
    log.filter(from_end == 2).write_csv("validation.csv")
    log.filter(from_end == 1).write_csv("test.csv")
    truth = log.filter(from_end == 1).rename({"user_id": "query_id"})
    truth.write_csv("truth.csv")
    truth.select("query_id", sids=pl.lit([[0, 0, 0], [1, 0, 0]])).write_ndjson("ranked.jsonl")
    log.select(
        "user_id",
        arm=pl.when(pl.col("user_id").str.contains("[02468]$")).then(pl.lit("control")).otherwise(pl.lit("new")),
        channel=pl.when(place % 2 == 0).then(pl.lit("popular")).otherwise(pl.lit("generator")),
        clicked=place % 3 == 0,
        orders=place % 4 == 0,
    ).write_csv("exposures.csv")


def _printed(command):
    with (
        mock.patch.object(sys, "argv", ["recsmith", *command.split(), "--json"]),
        redirect_stdout(io.StringIO()) as out,
    ):
        try:
            main()
        except SystemExit as stop:
            if stop.code:
                raise AssertionError(f"recsmith {command} exited with {stop.code}") from None
    return json.loads(out.getvalue())


def key_paths(value, path=""):
    if isinstance(value, list):
        for each in value:
            yield from key_paths(each, f"{path}[]")
    elif isinstance(value, dict) and not path.endswith(_MAY_BE_NULL):
        for key, each in value.items():
            name = "*" if key.isdigit() or _BY_DATA.search(path) else key
            inner = f"{path}.{name}" if path else name
            yield inner
            yield from key_paths(each, inner)


def json_list(folder):
    with chdir(folder):
        _write_inputs()
        documents = {name: _printed(command) for name, command in COMMANDS.items()}
        documents["results.json"] = json.loads(Path("one/results.json").read_text())
    return {name: sorted(set(key_paths(document))) for name, document in documents.items()}
