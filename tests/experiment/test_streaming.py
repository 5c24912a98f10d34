"""A run on streamed FORGE files: against `load`, against scoring every item, and through its stored model."""

import shutil
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import torch

import recsmith
from recsmith.core.ranking import top_k
from recsmith.data import indexed_rows
from recsmith.experiment import streaming
from recsmith.models.generative import indexed_network
from recsmith.models.generative.streamed import StreamedGenerator
from recsmith.parallel import sizing
from recsmith.training.batches import StreamedBatches
from recsmith.training.loop import Trainer
from recsmith.training.settings import TrainingSettings
from tests.forge_files import make_prompts, make_sequences, spell_sids
from tests.helpers import CPU, TINY, histories_of, queries_of
from tests.training.test_together import run_in_two_processes

LEVELS = "8,8,64"
SMALL = {key: value for key, value in TINY.items() if key in StreamedGenerator.settings_type.model_fields}
FLAGS = ["--models", "generator", "--set", "item_features=false", "--sid-levels", LEVELS, "--protocols", "forge"]
FLAGS += [part for key, value in SMALL.items() for part in ("--set", f"{key}={value}")]


@dataclass
class Files:
    folder: Path
    histories: list
    table: recsmith.SemanticIds

    def open(self, log="prompts.csv", test="test-prompts.csv", shard_rows=100, **options):
        with recsmith.scaling(shard_rows=shard_rows, scratch=self.folder / "scratch"):
            paths = {"sids": self.folder / "sids.csv", "test": self.folder / test}
            return recsmith.load_stream(self.folder / log, **paths | {"sid_levels": LEVELS} | options)

    def command(self, out, *flags):
        paths = ["--sids", self.folder / "sids.csv", "--test", self.folder / "test-prompts.csv"]
        return ["run", self.folder / "prompts.csv", *paths, "--scratch", self.folder / "scratch", "--out", out, *flags]


@pytest.fixture(scope="module")
def files(shop, tmp_path_factory):
    """The last level is sparse, the others are full, and some items share a SID."""
    folder = tmp_path_factory.mktemp("forge")
    catalogue = shop.catalogue
    built = recsmith.build_sids((catalogue.ids.to_list(), catalogue.vectors), levels="3x8", collisions="none").table
    table = recsmith.SemanticIds(built.ids, built.codes * [1, 1, 8], (8, 8, 64))
    table.to_frame().write_csv(folder / "sids.csv")
    histories = list(histories_of(shop).values())
    for name, tables in {"prompts": make_prompts(histories, table), "sequences": make_sequences(histories)}.items():
        tables[0].write_csv(folder / f"{name}.csv")
        tables[1].write_csv(folder / f"test-{name}.csv")
    return Files(folder, histories, table)


@pytest.fixture(scope="module")
def trained(files):
    split = files.open().splits()[0]
    return StreamedGenerator(device="cpu", **SMALL).fit(split, "forge"), split


def name_rows(data, rows):
    return [data.catalogue.ids.gather(row).to_list() for row in rows.tolist()]


def read_training(data):
    return [row for shard in range(len(data.stream.rows)) for row in name_rows(data, data.stream.read_shard(shard))]


def test_sequences_are_read_whole_and_validation_events_are_not_trained_on(files):
    data = files.open("sequences.csv", "test-sequences.csv")
    assert data.stream.rows == (100,) * 4
    expected = [items[:-1] for items in files.histories]
    asked = zip(
        name_rows(data, data.validation.queries.histories), name_rows(data, data.validation.targets), strict=True
    )
    for user, (history, target) in zip(data.validation.users, asked, strict=True):
        row = expected[int(user.split()[1]) - 1]
        assert history + target == row
        row.pop()
    assert 20 < len(data.validation) < 60
    assert read_training(data) == expected
    assert name_rows(data, data.test.queries.histories) == [items[:-1] for items in files.histories]
    assert name_rows(data, data.test.targets) == [items[-1:] for items in files.histories]
    counts = data.splits()[0].count_target_events(data.test.targets.values)
    assert counts.tolist() == [sum(row.count(items[-1]) for row in expected) for items in files.histories]


def test_prompts_give_the_test_and_the_sizes_that_load_gives(files):
    data = files.open()
    paths = {"sids": files.folder / "sids.csv", "test": files.folder / "test-prompts.csv"}
    loaded = recsmith.load(files.folder / "prompts.csv", sid_levels=LEVELS, **paths)

    def list_queries(catalogue, test):
        parts = (test.queries.histories, test.targets)
        return {user: [catalogue.ids[part[row]].to_list() for part in parts] for row, user in enumerate(test.users)}

    assert list_queries(data.catalogue, data.test) == list_queries(loaded.catalogue, loaded.splits()[0].test)
    for key in ("users", "items", "interactions", "test_users", "repeated_test_targets"):
        assert data.summary()[key] == loaded.summary()[key]


def test_the_format_and_the_division_of_the_files_change_nothing(files, tmp_path, monkeypatch):
    monkeypatch.setattr(indexed_rows, "_ROWS_AT_ONCE", 7)
    rows = pl.read_csv(files.folder / "prompts.csv")
    (tmp_path / "parts").mkdir()
    rows[:33].write_parquet(tmp_path / "parts/part-2.parquet")
    rows[33:].write_csv(tmp_path / "parts/part-10.tsv", separator="\t")
    rows.rename({"system": "instruction", "user": "input", "answer": "output"}).write_ndjson(tmp_path / "rows.jsonl")
    expected = files.open().fingerprint
    assert [files.open(tmp_path / name).fingerprint for name in ("parts", "rows.jsonl")] == [expected, expected]


def test_a_validation_file_leaves_the_training_rows_whole(files):
    data = files.open("sequences.csv", "test-sequences.csv", validation=files.folder / "test-sequences.csv")
    assert read_training(data) == [items[:-1] for items in files.histories]
    assert (len(data.validation), data.summary()["users"]) == (400, 1200)


def test_what_the_table_lacks_is_counted_or_refused(files, tmp_path, caplog, monkeypatch):
    monkeypatch.setattr(indexed_rows, "_ROWS_AT_ONCE", 400)
    known = next(iter(spell_sids(files.table).values()))
    more = pl.DataFrame({"system": "", "user": ["History: C0C8C17", "History: "], "answer": known})
    pl.concat([pl.read_csv(files.folder / "prompts.csv"), more[:1]]).write_csv(tmp_path / "unknown.csv")
    assert files.open(tmp_path / "unknown.csv").provenance.dropped == {"unknown_sid": 1, "too_short_to_train": 1}
    assert "1 events name a SID that no item" in caplog.text
    pl.concat([pl.read_csv(files.folder / "prompts.csv"), more[1:]]).write_csv(tmp_path / "empty.csv")
    assert files.open(tmp_path / "empty.csv").provenance.dropped == {"too_short_to_train": 1}

    more.with_columns(user=pl.lit(known), answer=pl.Series(["absent", "item-1"])).write_csv(tmp_path / "test.csv")
    with pytest.raises(recsmith.InputError, match=r"lacks items of .*test.csv: 'absent'"):
        files.open(test=tmp_path / "test.csv")
    data = files.open(test=tmp_path / "test.csv", drop_uncoded=True)
    assert data.provenance.dropped == {"no_sid": 1, "no_history_or_target": 1}
    assert data.test.users.to_list() == ["row 2 of part 3"]

    more.with_columns(user=pl.lit("C0C8C99")).write_csv(tmp_path / "misfit.csv")
    with pytest.raises(recsmith.InputError, match="C0C8C99 does not fit the levels 8,8,64"):
        files.open(tmp_path / "misfit.csv")


def test_the_cache_is_used_again_unless_it_is_damaged_or_a_file_has_changed(files, tmp_path, caplog, monkeypatch):
    own = Files(shutil.copytree(files.folder, tmp_path / "own", ignore=shutil.ignore_patterns("scratch")), [], None)
    first = own.open()
    expected = read_training(first)
    with monkeypatch.context() as patched:
        patched.setattr(streaming, "build_index", None)
        patched.setattr(streaming, "write_shards", None)
        assert own.open().fingerprint == first.fingerprint
    for pattern in (".index-*/hashes.bin", ".shards-*/shard-000001.safetensors"):
        (damaged,) = (own.folder / "scratch").glob(pattern)
        damaged.write_bytes(damaged.read_bytes()[::-1])
        caplog.clear()
        assert read_training(own.open()) == expected
        assert "It is made again" in caplog.text
    pl.read_csv(own.folder / "prompts.csv")[:300].write_csv(own.folder / "prompts.csv")
    assert own.open().stream.rows == (100,) * 3


def test_an_epoch_of_batches_holds_every_event_once(files):
    stream = files.open().stream
    settings = TrainingSettings(batch_events=100, max_length=5, lookahead=1)
    batches = StreamedBatches(stream, settings, CPU, processes=1)
    rows = [row for shard in range(4) for row in stream.read_shard(shard).tolist()]
    expected = sorted((row[place], row[place + 1]) for row in rows for place in range(len(row) - 1))
    epochs = []
    for epoch in range(2):
        own = [batches[epoch * batches.per_epoch + number] for number in range(batches.per_epoch)]
        inputs = torch.cat([batch.inputs.event_items for batch in own]).tolist()
        epochs.append(list(zip(inputs, torch.cat([batch.targets.items[:, 0] for batch in own]).tolist(), strict=True)))
        assert sorted(epochs[-1]) == expected
    assert epochs[0] != epochs[1]


def score_plainly(model, history, item):
    """One softmax after another, from lists of codes."""
    network = model.network
    sids = np.column_stack(np.unravel_index(model.catalogue.index.sids, network.levels)).tolist()
    state = model.hidden_states(queries_of(history))[0]
    total = 0
    for depth, code in enumerate(sids[item]):
        parent = sids[item][:depth]
        inputs = state
        if depth:
            prefix = sum(network.code_embeddings[above][each] for above, each in enumerate(parent))
            inputs = torch.cat([state, network.prefix_norm(prefix)])
        logits = network.code_embeddings[depth] @ (state + network.heads[depth](inputs))
        visited, lately, exhausted = 10 * network.history_bias.weights[depth]
        for other in range(network.levels[depth]):
            under = {each for each, sid in enumerate(sids) if sid[: depth + 1] == [*parent, other]}
            ages = [age for age, each in enumerate(reversed(history)) if each in under]
            if ages:
                logits[other] += visited + lately * np.log1p(sum(0.7**age for age in ages))
                logits[other] += exhausted * (under <= set(history))
            if not under and not network.is_full(depth):
                logits[other] = -torch.inf
        total += logits.log_softmax(0)[code].item()
    return total


@torch.no_grad()
def test_scores_equal_a_plain_reference(trained):
    model, split = trained
    assert [model.network.is_full(depth) for depth in range(3)] == [True, True, False]
    queries = split.test.queries.take(slice(3))
    scores = model.score(queries)
    for row, history in enumerate(queries.histories.tolist()):
        for item in [*history[-2:], 0, 70, len(model.catalogue) - 1]:
            assert scores[row, item] == pytest.approx(score_plainly(model, history, item), abs=1e-4)


def test_training_scores_as_inference_does(trained, monkeypatch):
    model, split = trained
    monkeypatch.setattr(indexed_network, "_HISTORY_DROPOUT", 0)
    batch = StreamedBatches(split.stream, model.settings.select(TrainingSettings), CPU, 1)[0]
    expected = model.network.loss(batch).item()
    monkeypatch.setattr(model.network, "training", True)  # its dropout layers stay off
    assert model.network.loss(batch).item() == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("keep_seen", [False, True])
@pytest.mark.parametrize("share", [None, 0.3, 0.02, 0])
def test_a_beam_that_prunes_nothing_equals_scoring_every_item(trained, keep_seen, share):
    model, split = trained
    queries = queries_of([], *split.test.queries.histories.tolist()[:12])
    allowed = None if share is None else np.random.default_rng(0).random((13, len(model.catalogue))) < share
    scores = model.score(queries)
    expected = top_k(scores, 10, None if keep_seen else queries.histories, allowed)
    found = model.recommend_among(queries, 10, allowed, keep_seen=keep_seen)
    np.testing.assert_allclose(found.scores, expected.scores, atol=1e-4)
    np.testing.assert_array_equal(found.items, expected.items)


def test_a_narrow_beam_fills_the_list_unless_its_widths_are_fixed(trained, monkeypatch):
    model, split = trained
    for is_fixed in (False, True):
        narrow = model.settings.model_copy(update={"beam_widths": (1, 1), "fixed_widths": is_fixed})
        monkeypatch.setattr(model, "settings", narrow)
        items = model.recommend(split.test.queries.take(slice(20)), 60).items
        assert (items >= 0).all() != is_fixed


def test_it_learns_and_keeps_no_weight_for_an_item(trained):
    model, split = trained
    assert recsmith.evaluate(model, split, "full").metrics["HR@10"] > 3 * 10 / 150
    assert all(len(model.catalogue) not in weight.shape for weight in model.network.state_dict().values())


def test_it_resumes_within_a_shard_with_the_weights_of_an_unbroken_fit(trained, tmp_path, monkeypatch, caplog):
    model, split = trained
    update = Trainer._update

    def update_or_stop(trainer):
        if trainer._state.steps == 21:
            trainer._save()
            raise KeyboardInterrupt
        update(trainer)

    with monkeypatch.context() as patched:
        patched.setattr(Trainer, "_update", update_or_stop)
        with pytest.raises(KeyboardInterrupt):
            model.clone().fit(split, "forge", workspace=tmp_path)
    with caplog.at_level("INFO", "recsmith"):
        resumed = model.clone().fit(split, "forge", workspace=tmp_path)
    assert "resuming from update 21" in caplog.text
    torch.testing.assert_close(resumed.network.state_dict(), model.network.state_dict(), rtol=0, atol=0)


def test_the_command_leaves_a_model_that_stands_alone_and_can_be_continued(cli, files, tmp_path):
    own = Files(shutil.copytree(files.folder, tmp_path / "own"), [], None)
    command = own.command(tmp_path / "run", *FLAGS, "--shard-rows", 100)
    result = cli(*command, "--json").json
    (row,) = result["results"]
    assert (row["model"], row["kind"], row["queries"]) == ("generator", "generator-streamed", 400)
    assert (row["selected_by"], result["chosen"]) == ("validation likelihood", "generator")
    assert "--shard-rows 100" in result["command"]
    assert "generator (already trained)" in cli(*command).err
    later = cli(
        *own.command(tmp_path / "later", *FLAGS, "--shard-rows", 100, "--warm-start", tmp_path / "run"), "--json"
    )
    warm, cold = (each["training"]["curve"][0]["validation"] for each in later.json["results"])
    assert warm > 1.5 * cold

    shutil.rmtree(own.folder)
    folder = tmp_path / "run/models/generator"
    found = recsmith.load_model(folder).suggest(["item-1", "absent"], 5, exclude=["item-2"])
    assert (len(found.items), found.unknown) == (5, ["absent"])
    (tmp_path / "log.csv").write_text("user_id,item_id\nu,item-1\n")
    assert len(cli("recommend", folder, "--histories", tmp_path / "log.csv", "--k", 5).out.splitlines()) >= 5
    cli("fit", folder, tmp_path / "log.csv", "--out", tmp_path / "fitted").refuses("--warm-start")
    cli("score", tmp_path / "log.csv", "--into", tmp_path / "run", "--name", "other").refuses("a streamed run")
    cli("export", folder, "--out", tmp_path / "exported").refuses("cannot be exported")
    (folder / "index/sids.bin").write_bytes(b"")
    cli("recommend", folder, "--histories", tmp_path / "log.csv").refuses("sids.bin is damaged")


def test_large_files_are_streamed_unasked_only_if_the_run_allows_it(cli, files, tmp_path, monkeypatch):
    def find_kinds(name, *flags):
        result = cli(*files.command(tmp_path / name, *FLAGS, "--set", "max_epochs=1", *flags), "--json").json
        return [row["kind"] for row in result["results"]]

    assert find_kinds("small") == ["generator"]
    monkeypatch.setattr(sizing, "_BYTES_IN_MEMORY", 1000)
    assert find_kinds("large") == ["generator-streamed"]
    assert find_kinds("mixed", "--models", "popularity,generator") == ["popularity", "generator"]


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--models", "popularity,generator"], "trains only generator"),
        (["--set", "item_features=true"], "item_features set to false"),
        (["--refit"], "--refit"),
        (["--min-interactions", 5], "Drop --min-interactions"),
        (["--sid-levels", "8,8"], "3 levels"),
        (["--set", "beam_widths=1,2,3,4"], "more widths"),
    ],
)
def test_what_a_stream_cannot_do_is_refused(cli, files, tmp_path, flags, words):
    cli(*files.command(tmp_path / "run", *FLAGS, "--shard-rows", 100, *flags)).refuses(words)


def test_other_logs_and_other_models_are_refused(files, tmp_path):
    for column in ("user_id", "query"):
        pl.read_csv(files.folder / "sequences.csv").with_columns(**{column: 1}).write_csv(tmp_path / f"{column}.csv")
    for name in ("sids.csv", tmp_path / "user_id.csv", tmp_path / "query.csv"):
        with pytest.raises(recsmith.InputError, match="cannot be streamed"):
            files.open(name)
    with pytest.raises(recsmith.InputError, match="for `run` alone"):
        recsmith.Popularity().fit(files.open().splits()[0])


def test_two_processes_train_and_evaluate_as_one_does(files, tmp_path):
    result = run_in_two_processes("-m", "recsmith", *files.command(tmp_path / "two", *FLAGS, "--shard-rows", 100))
    assert result["environment"]["processes"] == 2
    model = recsmith.load_model(tmp_path / "two/models/generator")
    metrics = recsmith.evaluate(model, files.open().splits()[0], "forge").metrics
    assert metrics == pytest.approx(result["results"][0]["metrics"])
    assert metrics["HR@20"] > 2 * 20 / 150
