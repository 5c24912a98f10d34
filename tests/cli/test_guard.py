"""No command replaces an input, another output or a part of a stored folder, however the paths are spelled."""

import contextvars
import os
import shutil
import stat
from functools import cache
from itertools import permutations, product
from pathlib import Path

import polars as pl
import pytest
import typer

import recsmith
from recsmith.cli.main import app
from recsmith.io.outputs import holding
from tests.guarded_files import link_to, take_snapshot

LOG_PARTS = dict.fromkeys(["validation", "test", "given_negatives"], "table")
RELATED = {"log": "table", "pairs": "table", **LOG_PARTS}
DATASET = {"log": "table", "items": "table", "embeddings": "table", "sids": "sids", **LOG_PARTS}
ITEMS_NOW = {"items": "table", "embeddings": "table", "sids": "sids"}
INPUTS = {
    "demo": {},
    "data": DATASET,
    "run": DATASET | {"config": "config", "warm_start": "run"},
    "tune": DATASET | {"config": "config"},
    "compare": {"runs": "run"},
    "table": {"runs": "run"},
    "recommend": {"model_dir": "model", "histories": "table", **ITEMS_NOW, "only": "table", "exclude": "table"},
    "fit": DATASET | {"model_dir": "model"},
    "export": {"model_dir": "model"},
    "serve": {"model_dir": "model", **ITEMS_NOW},
    "score": {"predictions": "table", "truth": "table", "sids": "sids"},
    "embed": {"items": "table", "embeddings": "table", "fusion": "fusion", **RELATED},
    "online": {"exposures": "table"},
    "sid build": {"vectors": "table", "items": "table", **RELATED},
    "sid inspect": {"table": "sids", "embeddings": "table", "items": "table", **RELATED},
    "sid sweep": {"vectors": "table", "config": "config", **RELATED},
    "sid append": {"bundle": "bundle", "vectors": "table", "retire": "table", **RELATED},
    "sid export": {"table": "sids"},
}
OUTPUTS = {
    "demo": {"out": "run"},
    "data": {"export": "file"},
    "run": {"out": "run", "scratch": "work"},
    "tune": {"out": "tuning"},
    "compare": {"plot": "file", "report": "file"},
    "table": {},
    "recommend": {"out": "file"},
    "fit": {"out": "run/models/popularity"},
    "export": {"out": "export"},
    "serve": {},
    "score": {"scratch": "work"},
    "embed": {"out": "file", "cache": "work", "scratch": "work"},
    "online": {},
    "sid build": {"out": "bundle", "report": "file", "scratch": "work"},
    "sid inspect": {"report": "file", "scratch": "work"},
    "sid sweep": {"out": "bundle", "report": "file"},
    "sid append": {"out": "bundle", "scratch": "work"},
    "sid export": {"out": "file"},
}
"""What each command reads and writes, by parameter. A test below fails for any that is left out."""
TESTED_APART = {"score": ("into", "log")}
"""`score --into` adds to a run that must exist, so tests/experiment/test_other_tools.py has its guard."""
NEEDED = {
    "data": {"log": "log.csv"},
    "run": {"log": "log.csv"},
    "tune": {"log": "log.csv", "models": "item-knn"},
    "compare": {"runs": "run"},
    "recommend": {"model_dir": "run/models/popularity", "histories": "log.csv"},
    "fit": {"model_dir": "run/models/popularity", "log": "log.csv"},
    "export": {"model_dir": "run/models/popularity"},
    "score": {"predictions": "predictions.csv", "truth": "truth.csv"},
    "embed": {"items": "vectors.parquet", "out": "new.parquet"},
    "sid build": {"vectors": "vectors.parquet", "out": "new"},
    "sid inspect": {"table": "bundle"},
    "sid sweep": {"vectors": "vectors.parquet"},
    "sid append": {"bundle": "bundle", "vectors": "vectors.parquet"},
    "sid export": {"table": "bundle"},
}
PATHS = {
    "table": ["table.parquet", "shards"],
    "sids": ["table.parquet", "shards", "bundle"],
    "bundle": ["bundle"],
    "config": ["config.toml"],
    "run": ["run"],
    "model": ["run/models/popularity"],
    "fusion": ["fused.fusion"],
}
PARTS = {
    "shards": ["shards/0.parquet", "shards/new.parquet"],
    "bundle": ["bundle/sids.parquet", "bundle/sids.json"],
    "run": ["run/results.json", "run/ranks/popularity.full.parquet", "run/models/popularity/items.parquet"],
    "run/models/popularity": ["run/models/popularity/items.parquet"],
    "fused.fusion": ["fused.fusion/weights.safetensors"],
}
NOT_PATHS = {
    *("N", "R", "NAME", "KIND", "SPAN", "SHAPE", "ORDER", "POLICY", "MODEL", "ARM", "TEXT", "TIME", "ADDRESS", "ITEM"),
    *("A,B", "A,B,C", "A=90,B=10", "KEY=VALUE", "COLUMN=VALUE", "MODULE:CLASS", "my.module:MyClass"),
    *("device", "k", "levels", "rank_by"),
}
"""The metavars of the parameters that take text which is no path, or the names of those that have none."""
REFUSAL = "Cannot write|is a folder, a link or a device|vectors are written as Parquet|holds something that is not"
SPELLINGS = {
    "the same": lambda path: path,
    "relative": lambda path: f"elsewhere/../{path}",
    "absolute": lambda path: Path(path).absolute(),
    "a link": link_to,
    "in a linked folder": lambda path: link_to(".") / path,
}


@cache
def find_commands():
    def walk(command, words):
        if not hasattr(command, "commands"):
            return {" ".join(words): command}
        return {
            name: each for key, inner in command.commands.items() for name, each in walk(inner, [*words, key]).items()
        }

    return walk(typer.main.get_command(app), [])


def invoke(name, **values):
    """Call a command with --overwrite. This spares building all the others, which `cli` does for each call."""
    command = find_commands()[name]
    values = NEEDED.get(name, {}) | values
    has_flag = name != "score" and any(each.name == "overwrite" for each in command.params)
    words = ["--overwrite"] if has_flag else []
    for each in command.params:
        if each.name in values:
            words += (
                [str(values[each.name])]
                if each.param_type_name == "argument"
                else [f"{each.opts[0]}={values[each.name]}"]
            )
    command.main(words, standalone_mode=False)


def test_every_parameter_that_may_be_a_path_is_listed():
    assert find_commands().keys() == INPUTS.keys() == OUTPUTS.keys()
    for name, command in find_commands().items():
        paths = set()
        for each in command.params:
            annotation = str(each.type_descriptor.annotation)
            if "Path" in annotation or ("str" in annotation and (each.metavar or each.name) not in NOT_PATHS):
                paths.add(each.name)
        assert paths == {*INPUTS[name], *OUTPUTS[name], *TESTED_APART.get(name, ())}, name


def list_clashes(read, written):
    """List pairs of an input and an output of these kinds that cannot both have their way."""
    clashes = []
    for path in PATHS[read]:
        is_stored = path in PARTS and path != "shards"
        if written == "work":
            clashes += [] if path in PARTS else [(path, path)]  # in a folder, it only adds files for a while
        elif not (is_stored and written == "run" and path != "run"):  # a run shares no name with a bundle
            clashes.append((path, path))
        if written == "file" or (is_stored and written != "work"):
            clashes += [(path, part) for part in PARTS.get(path, ())]
    if written in PARTS and "table.parquet" in PATHS[read]:
        clashes += [(part, written) for part in PARTS[written]]
    return clashes


@pytest.mark.parametrize("name", [name for name in INPUTS if INPUTS[name] and OUTPUTS[name]])
def test_no_output_replaces_an_input(guarded_files, name):
    before = take_snapshot(guarded_files)
    tried = set()
    for (source, read), (target, written) in product(INPUTS[name].items(), OUTPUTS[name].items()):
        is_idle = (name, source) == ("fit", "given_negatives")
        for number, (path, place) in enumerate(list_clashes(read, written)):
            spellings = list(SPELLINGS.values()) if number == 0 else [link_to]
            cases = [(path, spell(place)) for spell in spellings] + [(link_to(path), place)]
            for given, out in cases:
                with pytest.raises(recsmith.InputError, match="holds nothing out" if is_idle else REFUSAL):
                    invoke(name, **{source: given, target: out})
            tried.add((source, target))
        assert take_snapshot(guarded_files) == before, (source, target)
    untried = set(product(INPUTS[name], OUTPUTS[name])) - tried
    assert untried <= {("fusion", "cache"), ("fusion", "scratch"), ("bundle", "scratch"), ("warm_start", "scratch")}


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("embed", {"fusion": "fused.fusion", "cache": "fused.fusion", "scratch": "fused.fusion"}),
        ("sid append", {"scratch": "bundle", "out": "new"}),
    ],
)
def test_work_that_is_kept_in_an_input_folder_leaves_it_as_it_was(guarded_files, name, values):
    before = take_snapshot(guarded_files)
    invoke(name, shard_rows=100, **values)
    assert {path: content for path, content in take_snapshot(guarded_files).items() if "new" not in path} == before


@pytest.mark.parametrize("name", [name for name in OUTPUTS if len(OUTPUTS[name]) > 1])
def test_no_output_replaces_another(guarded_files, name):
    before = take_snapshot(guarded_files)
    for (first, kind), (second, other_kind) in permutations(OUTPUTS[name].items(), 2):
        if kind == "work":
            continue
        places = ["new.parquet", "new.parquet/sids.json" if other_kind == "file" else "new.parquet/work"]
        for place, spell in product(places, SPELLINGS.values()):
            with pytest.raises(recsmith.InputError, match="is written there too"):
                invoke(name, **{first: "new.parquet", second: spell(place)})
    assert take_snapshot(guarded_files) == before


@pytest.mark.parametrize("name", [name for name in OUTPUTS if set(OUTPUTS[name].values()) - {"work"}])
def test_no_output_replaces_a_part_of_a_stored_folder_that_is_not_read(guarded_files, name):
    for folder in ("run", "bundle", "fused.fusion"):
        shutil.copytree(folder, guarded_files / "other" / folder)
    before = take_snapshot(guarded_files)
    parts = [path for path in Path("other").glob("*/**/*") if name != "embed" or path.suffix == ".parquet"]
    for (target, written), part in product(OUTPUTS[name].items(), parts):
        if written != "work":
            with pytest.raises(recsmith.InputError, match="is a part of"):
                invoke(name, **{target: part})
    assert take_snapshot(guarded_files) == before


def test_the_refusal_names_both_files_and_the_flag(cli, guarded_files):
    os.link("log.csv", "second-name.csv")
    outcome = cli("data", "log.csv", "--export", "second-name.csv", "--overwrite")
    outcome.refuses("Cannot write second-name.csv: that would replace log.csv, which is an input.", "another --export")


def test_a_file_is_not_written_over_a_link_a_pipe_or_a_folder(cli, guarded_files):
    os.mkfifo("pipe")
    before = take_snapshot(guarded_files)
    for out in (link_to("table.parquet"), link_to("absent.csv"), "pipe", "elsewhere"):
        cli("data", "log.csv", "--export", out, "--overwrite").refuses("Name a plain file")
    cli("data", "log.csv", "--export", "items.csv/split.csv").refuses("items.csv is a file")
    cli("data", "log.csv", "--export", "items.csv").refuses("already exists", "--overwrite")
    assert take_snapshot(guarded_files) == before


def test_the_home_folder_is_one_more_spelling(cli, guarded_files, monkeypatch):
    monkeypatch.setenv("HOME", str(guarded_files))
    cli("data", "log.csv", "--export", "~/log.csv", "--overwrite").refuses("which is an input")
    cli("data", "~/log.csv", "--export", "log.csv", "--overwrite").refuses("which is an input")
    assert cli("data", "log.csv", "--export", "~/split.csv").status == 0
    assert (guarded_files / "split.csv").exists()


def test_a_file_that_only_reading_brings_to_light_is_safe_too(cli, guarded_files):
    events = pl.read_csv("log.csv").with_row_index()
    is_last = pl.col("index") == pl.col("index").max().over("user_id")
    events.filter(~is_last).drop("index").write_csv("shop.train.csv")
    events.filter(is_last).drop("index").write_csv("shop.test.csv")
    Path("pictures.csv").write_text("item_id,image\na,table.parquet\n")
    Path("mine.py").write_text("")
    before = take_snapshot(guarded_files)
    for arguments in (
        ["data", "shop.train.csv", "--export", "shop.test.csv"],
        ["recommend", "run/models/popularity", "--histories", "shop.train.csv", "--out", "shop.test.csv"],
        ["sid", "inspect", "bundle", "--log", "shop.train.csv", "--report", "shop.test.csv"],
        ["sid", "build", "vectors.parquet", "--log", "shop.train.csv", "--out", "new", "--report", "shop.test.csv"],
        ["embed", "pictures.csv", "--out", "table.parquet"],
        ["compare", "run", "--metric", "mine:Metric", "--report", "mine.py"],
    ):
        cli(*arguments, "--overwrite").refuses("which is an input")
    assert take_snapshot(guarded_files) == before


def test_what_harms_nothing_is_allowed(cli, guarded_files):
    build = ["sid", "build", "--levels", "2x4", "--quantizer", "random", "--out", "random", "--overwrite"]
    assert cli(*build, "vectors.parquet").status == 0
    shutil.copy("vectors.parquet", "random/mine.parquet")
    assert cli(*build, "random/mine.parquet").status == 0  # named as its quantizer is, and holding its input
    assert Path("random/mine.parquet").read_bytes() == Path("vectors.parquet").read_bytes()
    for _ in range(2):
        assert cli("sid", "export", "random", "--out", "random/table.csv", "--overwrite").status == 0
        assert cli("data", "log.csv", "--export", "run/ranks/my.split.parquet", "--overwrite").status == 0


@pytest.mark.parametrize(
    ("held", "arguments"),
    [
        ("new.csv", ["data", "log.csv", "--export", "new.csv"]),
        ("new", ["sid", "build", "vectors.parquet", "--out", "elsewhere/../new"]),
        ("new", ["sid", "sweep", "vectors.parquet", "--out", "new"]),
        ("new", ["run", "log.csv", "--models", "popularity", "--out", "new"]),
        ("new", ["data", "log.csv", "--export", "new/split.csv"]),
        ("new.fusion", ["embed", "vectors.parquet", "--out", "new.parquet"]),
        ("bundle", ["sid", "append", "bundle", "vectors.parquet"]),
        ("bundle", ["sid", "append", "bundle", "vectors.parquet", "--out", "new"]),
        ("bundle", ["sid", "export", "bundle", "--out", "bundle/table.csv"]),
        ("bundle", ["run", "log.csv", "--models", "popularity", "--out", "bundle/run"]),
    ],
)
def test_a_second_writer_is_refused_and_leaves_nothing(cli, guarded_files, held, arguments):
    before = take_snapshot(guarded_files)
    with holding(Path(held), held):
        contextvars.Context().run(cli, *arguments).refuses("Another command is changing")
    assert take_snapshot(guarded_files) == before


def test_a_bundle_on_read_only_storage_is_appended_to_with_no_lock_beside_it(cli, guarded_files, monkeypatch):
    Path("storage/.bundle.lock").mkdir(parents=True)  # no lock can be made here, even by root
    shutil.move("bundle", "storage")
    access = os.access
    monkeypatch.setattr(os, "access", lambda path, *rest: Path(path).name != "storage" and access(path, *rest))
    assert (
        cli("sid", "append", "storage/bundle", "--retire", "truth.csv", "--out", "new", "--json").json["retired"] == 1
    )


def test_a_second_run_is_refused_from_the_start_of_a_study_to_its_end(cli, guarded_files):
    outcomes = []

    class Waiting(recsmith.Popularity):
        def _fit(self, data):
            second = ["run", "log.csv", "--models", "popularity", "--out", "study/seed-1"]
            outcomes.append(contextvars.Context().run(cli, *second))
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        recsmith.run("log.csv", {"mine": Waiting()}, seed=[0, 1], out="study")
    outcomes[0].refuses("Another run is writing to study/seed-1")


@pytest.mark.parametrize(
    ("arguments", "outputs"),
    [
        (["data", "log.csv", "--export", "table.parquet"], ["table.parquet"]),
        (["sid", "export", "bundle", "--out", "log.csv"], ["log.csv"]),
        (["sid", "build", "vectors.parquet", "--levels", "2x5", "--out", "bundle"], ["bundle"]),
        (["sid", "append", "bundle", "--retire", "truth.csv"], ["bundle"]),
        (["embed", "vectors.parquet", "--set", "dim=2", "--out", "fused.parquet"], ["fused.parquet", "fused.fusion"]),
        (["run", "log.csv", "--models", "popularity", "--protocols", "full", "--seed", "7", "--out", "run"], ["run"]),
    ],
)
def test_what_is_replaced_keeps_its_permissions(cli, guarded_files, arguments, outputs):
    paths = [path for name in outputs for path in (Path(name), *Path(name).glob("**/*"))]
    modes = {path: (0o700 if path.is_dir() else 0o600) + 0o040 * (number % 2) for number, path in enumerate(paths)}
    for path, mode in modes.items():
        path.chmod(mode)
    before = take_snapshot(guarded_files)
    assert cli(*arguments, "--overwrite").status == 0
    assert take_snapshot(guarded_files) != before
    assert {path: stat.S_IMODE(path.stat().st_mode) for path in paths} == modes
