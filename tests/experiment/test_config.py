from pathlib import Path

import pytest

from recsmith import InputError
from recsmith.experiment.config import build_config
from recsmith.experiment.plan import check_names, make_plan
from recsmith.io.tables.sources import File
from tests.helpers import random_log

ALL_EXAMPLES = {*(Path(__file__).parents[2] / "examples").glob("*.toml")}
EXAMPLES = sorted(path for path in ALL_EXAMPLES if path.name != "forge-tables.toml")  # that one is for `sid sweep`


def test_flags_override_set_which_overrides_the_file(write, tmp_path):
    file = write(
        'log = "a.csv"\nseeds = [1, 2]\nmin_rating = 4\npatience = 9\n[sasrec]\ndim = 8\nheads = 1\n', "run.toml"
    )
    config = build_config(File(file), ["sasrec.dim=16", "seed=5", "protocols=full,forge"], {"seed": "7"})
    assert (config.run.logs, config.run.seeds, config.run.protocols) == (
        (str(tmp_path / "a.csv"),),
        (7,),
        ("full", "forge"),
    )
    assert (config.data.min_rating, config.shared, config.by_model) == (
        4,
        {"patience": 9},
        {"sasrec": {"dim": 16, "heads": 1}},
    )


def test_cheap_models_go_first_and_bases_are_added(split):
    plan = make_plan(build_config(flags={"models": "slmrec,popularity"}), split, 0)
    assert (list(plan.models), plan.reported) == (
        ["popularity", "sasrec-content", "teacher", "slmrec"],
        ["popularity", "slmrec"],
    )


def test_without_content_the_default_run_names_what_it_leaves_out():
    split = random_log(20, 20, 5).leave_one_out()
    plan = make_plan(build_config(), split, 0)
    assert (list(plan.skipped), plan.models["teacher"].base) == (
        ["trending", "repeat", "query-lookup", "content-knn", "transitions-content", "sasrec-content"],
        "sasrec",
    )
    with pytest.raises(InputError, match="`items=`"):
        make_plan(build_config(flags={"models": "sasrec-content"}), split, 0)


def test_a_variant_starts_from_its_kind_and_a_student_from_its_teacher(split):
    settings = ["teacher.backbone=gpt2", "deep.kind=teacher", "deep.layers=12", "slmrec.base=deep", "time_budget=none"]
    models = make_plan(build_config(assignments=settings), split, 3).models
    deep = models["deep"].model.settings
    student = models["slmrec"].model.settings
    assert (deep.backbone, deep.layers, deep.seed, deep.time_budget, student.backbone) == ("gpt2", 12, 3, None, "gpt2")


@pytest.mark.parametrize(
    ("assignment", "words"),
    [
        ("models=sasrek", "Did you mean 'sasrec'"),
        ("protocols=ful", "Did you mean 'full'"),
        ("max_epoch=1", "Did you mean 'max_epochs'"),
        ("sasrec.dims=1", "Did you mean 'dim'"),
        ("sasrec.dim=7", "multiple of heads"),
        ("teacher.layers=0", "layers = 0"),
        ("generator.levels=big", "3x8192"),
        ("a.b.kind=sasrec", "will name a folder"),
        ("teacher.base=slmrec", "form a cycle: teacher -> slmrec -> teacher"),
        ("sasrec.base=popularity", "no other model"),
        ("split=random", "leave-one-out"),
        ("just words", "is not like"),
    ],
)
def test_bad_settings_are_refused_before_training(split, assignment, words):
    def plan():
        config = build_config(assignments=[assignment])
        check_names(config)
        make_plan(config, split, 0)

    with pytest.raises(InputError, match=words):
        plan()


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda path: path.name)
def test_every_example_makes_a_plan(split, example):
    config = build_config(File(example))
    check_names(config)
    assert sorted(make_plan(config, split, 0).reported) == sorted(config.run.models)


def test_without_openmp_the_default_run_leaves_the_hybrid_out_and_says_why(split, monkeypatch):
    def fail(_name):
        raise OSError("Library not loaded: libomp.dylib")

    monkeypatch.setattr("recsmith.models.hybrid.ranker.import_module", fail)
    plan = make_plan(build_config(), split, 0)
    assert "hybrid" not in plan.models
    assert "brew install libomp" in plan.skipped["hybrid"]
    with pytest.raises(InputError, match="Library not loaded"):
        make_plan(build_config(flags={"models": "hybrid"}), split, 0)
