"""The public functions that write pass the same guard as the commands."""

import contextvars
import inspect
import shutil
from pathlib import Path

import pytest

import recsmith
from recsmith.io.outputs import holding
from tests.guarded_files import link_to, take_snapshot

WRITERS = {
    "Model.save": lambda out: recsmith.load_model("run/models/popularity").save(out, overwrite=True),
    "SidBundle.save": lambda out: recsmith.SidBundle.load("bundle").save(out, overwrite=True),
    "SidBundle.save_in_parts": lambda out: recsmith.SidBundle.load("bundle").save_in_parts(Path(out), True, "", [], []),
    "append_sids_into": lambda out, read="table.parquet": recsmith.append_sids_into(
        "bundle", read, out=out, overwrite=True
    ),
    "build_sids_into": lambda out, read="table.parquet": recsmith.build_sids_into(read, out, overwrite=True),
    "embed": lambda out, read="table.parquet": recsmith.embed(read, out, overwrite=True),
    "export_sids": lambda out, read="bundle": recsmith.export_sids(read, out, overwrite=True),
    "export_model": lambda out, read="run/models/popularity": recsmith.export_model(read, out, overwrite=True),
    "fit": lambda out, read="log.csv": recsmith.fit("run/models/popularity", read, out, overwrite=True),
    "write_recommendations": lambda out, read="log.csv": recsmith.write_recommendations(
        recsmith.load_model("run/models/popularity"), read, out, overwrite=True
    ),
    "run": lambda out, read="log.csv": recsmith.run(read, ["popularity"], out=out, overwrite=True),
    "tune": lambda out, read="log.csv": recsmith.tune(read, "item-knn", out=out, overwrite=True),
    "sweep_sids": lambda out, read="table.parquet": recsmith.sweep_sids(read, out=out, overwrite=True),
}
ADD_TO_A_WORK_FOLDER = {"Model.fit", "Model.refit", "ContentTable.prepare_features", "load_stream", "scaling"}
ADD_TO_A_RUN = {"add_predictions"}
READERS = {
    *("Hybrid.load", "Model.load", "SidBundle.first_rows", "SidBundle.load", "SidModel.with_sids"),
    *("compare", "load_model", "serve", "table"),
}


def test_every_public_function_that_takes_a_path_is_listed():
    exported = [getattr(recsmith, name) for name in recsmith.__all__]
    members = [member for each in filter(inspect.isclass, exported) for _, member in inspect.getmembers(each)]
    functions = [each for each in exported + members if inspect.isfunction(each) or inspect.ismethod(each)]
    found = {
        function.__qualname__
        for function in functions
        if function.__module__.startswith("recsmith")
        and not function.__name__.startswith("_")
        and any("Path" in str(each.annotation) for each in inspect.signature(function).parameters.values())
    }
    assert found == {*WRITERS, *ADD_TO_A_WORK_FOLDER, *ADD_TO_A_RUN, *READERS}


@pytest.mark.parametrize("name", WRITERS)
def test_a_part_of_a_stored_folder_and_a_place_in_use_are_refused(guarded_files, name):
    before = take_snapshot(guarded_files)
    for part in ("run/ranks/popularity.full.parquet", "run/models/popularity/items.parquet"):
        with pytest.raises(recsmith.InputError, match=r"is a part of|items\.parquet, which is an input"):
            WRITERS[name](link_to(part))
    with holding(Path("new.parquet"), "it"), pytest.raises(recsmith.InputError, match="Another command is changing"):
        contextvars.Context().run(WRITERS[name], "new.parquet")
    assert take_snapshot(guarded_files) == before


@pytest.mark.parametrize("name", [name for name in WRITERS if "." not in name])
def test_an_input_is_not_replaced(guarded_files, name):
    shutil.copy("log.csv" if name in ("run", "tune") else "table.parquet", "input.parquet")
    before = take_snapshot(guarded_files)
    for read in ("input.parquet", guarded_files / "input.parquet", link_to("input.parquet")):
        with pytest.raises(recsmith.InputError, match="which is an input"):
            WRITERS[name]("elsewhere/../input.parquet", read)
    assert take_snapshot(guarded_files) == before


def test_a_file_is_no_folder_to_work_in(guarded_files, split):
    with pytest.raises(recsmith.InputError, match="Choose another `workspace=`"):
        recsmith.Popularity().fit(split, workspace="log.csv")
    with recsmith.scaling(scratch="log.csv"), pytest.raises(recsmith.InputError, match="Choose another `scratch=`"):
        recsmith.inspect_sids("bundle")
    Path("rows.csv").write_text("user_history,target_item\na;b,c\n")
    with recsmith.scaling(scratch="log.csv"), pytest.raises(recsmith.InputError, match="Choose another `scratch=`"):
        recsmith.load_stream("rows.csv", sids="bundle", test="rows.csv")


def test_a_dataset_remembers_its_files_in_another_working_folder(guarded_files, monkeypatch):
    data = recsmith.load("log.csv", embeddings="table.parquet")
    monkeypatch.chdir("elsewhere")
    with pytest.raises(recsmith.InputError, match="which is an input"):
        recsmith.embed("../vectors.parquet", "../table.parquet", log=data, overwrite=True)


def test_a_model_of_a_run_is_not_saved_over_but_one_beside_it_is(guarded_files):
    with pytest.raises(recsmith.InputError, match="which holds a run"):
        WRITERS["Model.save"]("run/models/popularity")
    for _ in range(2):
        WRITERS["Model.save"]("run/models/mine")
    assert recsmith.load_model("run/models/mine").kind == "popularity"
