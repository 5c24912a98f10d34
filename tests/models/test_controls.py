"""What each neural model says that it reads, and the two controls that read less."""

import copy
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
import torch

import recsmith
from recsmith.models.content_signals import infer_content
from recsmith.models.generative.beam import TreeLevel
from recsmith.models.generative.history_bias import SeenItems
from recsmith.models.generative.history_skip import HistorySkip
from recsmith.models.sequential import content
from recsmith.nn import backbone
from recsmith.sid.prefix_index import PrefixIndex
from tests.helpers import tiny
from tests.models.language.test_backbones import saved_backbone
from tests.release.samples import RUN, STORED


@pytest.mark.parametrize(
    ("kind", "signals"),
    [
        ("sasrec", ["ids"]),
        ("sasrec-content", ["ids", "vectors"]),
        ("generator", ["ids", "vectors", "dense base"]),
        ("teacher", ["ids", "vectors", "dense base"]),
        ("teacher-inner", ["ids", "vectors", "dense base"]),
    ],
)
def test_a_model_says_what_it_reads_before_and_after_saving(zoo, kind, signals, tmp_path):
    zoo[kind].save(tmp_path / "model")
    reads = recsmith.load_model(tmp_path / "model", "cpu").reads
    assert reads == zoo[kind].reads
    assert [signal for signal in reads if signal != "content match"] == signals


def test_text_and_the_content_match_are_named_only_where_they_count(split, monkeypatch):
    monkeypatch.setattr(content, "encode_texts", lambda *_: split.catalogue.vectors)
    with_text = split.with_catalogue(replace(split.catalogue, texts=split.catalogue.titles, vectors=None))
    assert tiny("sasrec-content", max_epochs=1, match_weight=0).fit(with_text).reads == ["ids", "text"]
    assert tiny("sasrec-content", max_epochs=1, match_weight=2).fit(split).reads == ["ids", "vectors", "content match"]


@pytest.mark.parametrize(
    ("folder", "signals"),
    [
        (RUN / "models/sasrec", ["ids"]),
        (RUN / "models/sasrec-content", ["ids", "text", "vectors"]),
        (RUN / "models/generator", ["ids", "text", "vectors", "dense base"]),
        (RUN / "models/slmrec", ["ids", "text", "vectors", "dense base"]),
        (STORED / "codes-1/models/generator", ["ids"]),
    ],
    ids=["ids", "content", "generator", "language", "codes"],
)
def test_a_released_model_lists_all_that_it_may_read(folder, signals):
    model = recsmith.load_model(folder, "cpu")
    assert [signal for signal in model.reads if signal != "content match"] == signals
    assert ("content match" in model.reads) == (model.record.details.get("match_weight", 0) > 0)


def test_content_that_is_narrow_or_has_no_titles_cannot_be_text(split):
    full_width = len(split.catalogue) // 4
    assert infer_content(split.catalogue, full_width) == ["text", "vectors"]
    assert infer_content(split.catalogue, full_width - 1) == ["vectors"]
    assert infer_content(replace(split.catalogue, titles=None), full_width) == ["vectors"]


@pytest.mark.parametrize("family", ["llama", "gpt2"])
def test_an_untrained_teacher_differs_from_a_teacher_in_its_seeded_layers_alone(zoo, split, tmp_path, family):
    texts = pl.Series(["abcde"[item % 5 :] for item in range(len(split.catalogue))])
    with_text = split.with_catalogue(replace(split.catalogue, texts=texts))
    idle = {"backbone": saved_backbone(tmp_path, family), "max_epochs": 1, "learning_rate": 1e-12, "match_weight": 0}

    def train(kind, seed=0):
        model = tiny(kind, **idle, instruction="abc", validation_users=20, time_budget=0.01, seed=seed)
        return model.fit(with_text, base=zoo["sasrec-content"])

    def get_matrix(model):
        return next(iter(backbone.find_linear_layers(model.network.decoder).values())).weight

    teacher = train("teacher")
    control = train("teacher-untrained")
    assert control.reads == teacher.reads == ["ids", "text", "vectors", "dense base"]
    assert control.record.parameters == teacher.record.parameters
    for name, weight in control.network.state_dict().items():
        if not name.startswith("decoder."):
            torch.testing.assert_close(weight, teacher.network.state_dict()[name])
        elif weight.dim() == 2:
            assert not torch.allclose(weight, teacher.network.state_dict()[name], atol=1e-3)
    torch.testing.assert_close(get_matrix(train("teacher-untrained")), get_matrix(control))
    assert not torch.allclose(get_matrix(train("teacher-untrained", seed=1)), get_matrix(control), atol=1e-3)


def test_an_untrained_teacher_has_a_teachers_settings():
    assert recsmith.TeacherUntrained().settings.model_dump() == recsmith.Teacher().settings.model_dump()


@pytest.fixture(scope="module")
def coded(zoo, split):
    return split.with_catalogue(split.catalogue.with_sids(zoo["generator"].semantic_ids))


@pytest.fixture(scope="module")
def codes_alone(coded):
    return tiny("generator-codes", max_epochs=8).fit(coded)


def test_generator_codes_reads_no_content_and_no_counts(coded, codes_alone):
    queries = coded.test.queries
    zeroed = replace(coded.catalogue, vectors=np.zeros_like(coded.catalogue.vectors))
    other = tiny("generator-codes", max_epochs=8).fit(coded.with_catalogue(zeroed))
    other.network.counts.copy_(other.network.counts.flip(0))
    np.testing.assert_array_equal(other.score(queries), codes_alone.score(queries))
    per_item = {name for name, weight in other.network.state_dict().items() if len(coded.catalogue) in weight.shape}
    assert per_item == {"codes", "counts"}
    assert codes_alone.reads == ["ids"]


def test_with_its_code_embeddings_zeroed_generator_codes_cannot_tell_histories_apart(zoo, coded, codes_alone):
    def measure(model):
        return recsmith.evaluate(model, coded, "full").metrics["NDCG@10"]

    blind = copy.deepcopy(codes_alone)
    for table in blind.network.code_embeddings:
        table.data.zero_()
    blind.network.eval()  # drops the cached vectors of the prefixes
    scores = blind.score(coded.test.queries)  # a history bias would still make them differ
    np.testing.assert_allclose(scores, np.broadcast_to(scores[0], scores.shape), atol=1e-5)
    assert measure(blind) < measure(zoo["popularity"]) < measure(codes_alone)


@torch.no_grad()
def test_the_history_skip_weighs_a_code_that_completes_its_sid_apart_from_the_others():
    codes = np.array([[0, 1, 0], [0, 1, 1], [0, 2, 0], [1, 1, 0]])
    level = TreeLevel.from_level(PrefixIndex.from_codes(codes).levels[1], torch.device("cpu"))
    skip = HistorySkip(3, 0)
    skip.weights[1] = torch.tensor([[1, 2], [-3, -5]]) / 20
    embeddings = torch.tensor([[9.0, 9.0], [2.0, 0.0], [0.0, 4.0]])
    seen = SeenItems.from_histories(recsmith.Ragged.from_lists([[], [0, 2, 0, 3]]), torch.device("cpu"))
    shared_twice = 1 + 2 * (0.7**3 + 0.7)
    expected = [[0, 0], [shared_twice + (-3 - 5), -3 - 5 * 0.7**2]]
    torch.testing.assert_close(skip(seen, 2, 1, level, embeddings), torch.tensor(expected))
