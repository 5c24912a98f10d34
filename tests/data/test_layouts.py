"""Other people's layouts: given splits, given negatives, and FORGE's files."""

from pathlib import Path

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import recsmith
from recsmith.data.history_rows import convert_to_events
from tests.data.logs import read
from tests.helpers import Scorer, histories_of, tiny_flags

RECBOLE = "user_id:token\titem_id_list:token_seq\titem_id:token\n"
TABLE = "base62_string,codebook_lv1,codebook_lv2,codebook_lv3\na,0,0,0\nb,0,0,1\nc,1,2,3\nc2,1,2,3\nd,5,5,5\ne,,,\n"
A = "C0C8192C16384"
B = "C0C8192C16385"
C = "C1C8194C16387"


def named(split, rows):
    return sorted(split.catalogue.ids.gather(row).to_list() for row in rows.tolist() if row)


def parts_of(split):
    return [named(split, rows) for rows in (split.train, split.validation.targets, split.test.targets)]


def test_recbole_files_keep_their_split(write):
    train = write(RECBOLE + "u\ta b\tc\nu\ta\tb\nv\tx\ty\n", "shop/s.train.inter")
    write(RECBOLE + "u\ta b c\td\nv\tx y\ta\n", "shop/s.valid.inter")
    write(RECBOLE + "u\ta b c d\te\nw\tb y\tc\n", "shop/s.test.inter")
    for source in (train, train.parent):
        (split,) = recsmith.load(source).splits()
        assert parts_of(split) == [[["a", "b", "c"], ["x", "y"]], [["a"], ["d"]], [["c"], ["e"]]]
        assert named(split, split.test.queries.histories) == [["a", "b", "c", "d"], ["b", "y"]]
    assert recsmith.load(train, split="leave-one-out").splits()[0].name == "leave-one-out"


@given(st.permutations(list("abcdefghij")), st.integers(1, 9), st.randoms())
def test_windowed_rows_in_any_order_chain_into_one_history(items, window, random):
    rows = [("u", items[max(0, end - window) : end], [items[end]], 0, None) for end in range(1, len(items))]
    random.shuffle(rows)
    frame = pl.DataFrame(rows, ["user", "history", "targets", "part", "query"], orient="row")
    assert convert_to_events(frame).select("user", "item").rows() == [("u", item) for item in items]


def test_a_split_column_is_kept_and_an_export_gives_it_back(write):
    rows = "u,a,Train\nu,b,train\nu,c,valid\nu,d,test\nu,e,test\nv,a,train\nv,c,test\nw,b,test\n"
    data = recsmith.load(write("user,item,split\n" + rows))
    train, validation, test = parts_of(data.splits()[0])
    assert train == [["a"], ["a", "b"]]
    assert validation == [["c"]]
    assert [sorted(targets) for targets in test] == [["c"], ["d", "e"]]
    assert data.summary()["given"]["test_users_without_history"] == 1
    assert recsmith.load(data.to_frame()).splits()[0].fingerprint == data.splits()[0].fingerprint
    assert recsmith.load(write("user,item,split\nu,a,A\nu,b,B\nu,c,A\n")).splits()[0].name == "leave-one-out"
    with pytest.raises(recsmith.InputError, match=r"row 10.*'tset' is not train"):
        recsmith.load(write("user,item,split\n" + rows + "w,c,tset\n"))


def test_with_no_validation_part_one_comes_from_training(write):
    train = write("user,item\nu,a\nu,b\nu,c\n", "train.csv")
    test = write("user,item\nu,d\n", "test.csv")
    assert parts_of(recsmith.load(train, test=test).splits()[0]) == [[["a", "b"]], [["c"]], [["d"]]]
    with pytest.raises(recsmith.InputError, match="no other `split=`"):
        recsmith.load(train, test=test, split="time")


def test_held_out_sessions_that_are_all_new_are_their_own_history(cli, write):
    train = write("session,item\n1,a\n1,b\n1,c\n", "train.csv")
    validation = write("session,item\n2,b\n2,c\n", "validation.csv")
    found = read(cli, train, "--validation", validation, "--test", write("session,item\n3,c\n3,a\n3,b\n4,a\n"))
    assert found.parts == {
        "1": ["train"] * 3,
        "2": ["history", "validation"],
        "3": ["history", "history", "test"],
        "4": ["test"],
    }
    assert "No test user has an earlier event" in found.said
    assert found.summary["given"]["test_users_without_history"] == 1


def test_a_test_file_that_repeats_each_history_has_only_its_ends_as_targets(write):
    data = recsmith.load(write("1 5 6 7\n2 6 7 8 9\n", "train.txt"), test=write("1 5 6 7 8\n", "test.txt"))
    assert parts_of(data.splits()[0])[2] == [["8"]]
    assert data.provenance.dropped == {"history_repeated_in_a_later_part": 3}


@pytest.mark.parametrize(
    "content",
    [
        'user_id,hist_item_ids,item_id\nu,[4],5\nu,"[4, 5]",6\n',
        'user_id,hist_items,history_item_sid,hist_item_id,item_id\nu,"[\'Red pen\']","[\'<a_1>\']","[4, 5]",6\n',
        "user_id,history,target\nu,4 5,6\n",
        "prev_items,next_item,locale\n['4' '5'],6,DE\n",
        'seq,len_seq,next\n"[4, 5, 0, 0]",2,6\n',
        'items\n"[4, 5, 6]"\n',
        "cust_id,anime_id\nu,4\nu,5\nu,6\n",
        "user_id,item_id,seq\nu,4,4\nu,5,5\nu,6,6\n",
    ],
)
def test_other_tools_names_for_a_history_and_its_target(write, content):
    assert list(histories_of(recsmith.load(write(content))).values()) == [["4", "5", "6"]]


def test_history_rows_keep_their_split_column(write):
    rows = "u,a b,c,train\nu,a b c d,e,test\nu,a b c,d,valid\n"
    (split,) = recsmith.load(write("user_id,item_id_list,item_id,split\n" + rows)).splits()
    assert parts_of(split) == [[["a", "b", "c"]], [["d"]], [["e"]]]


def test_rows_that_continue_no_other_are_counted(cli, write):
    assert "such as 'u #2'" in read(cli, write(RECBOLE + "u\ta b\tc\nu\tx y\tz\n")).said


def test_given_negatives_are_the_only_rivals(write):
    log = write("1 1 2 3\n2 4 5 6 7\n", "log.txt")
    split = recsmith.load(log, given_negatives=write("1 4 5 3\n2 1 2 9\n", "sample.txt")).leave_one_out()
    by_id = Scorer(split.catalogue, lambda _: split.catalogue.ids.cast(float).to_numpy())
    result = recsmith.evaluate(by_id, split)
    assert sorted(result.to_frame().select("query_id", "better", "tied").rows()) == [("1", 2, 0), ("2", 0, 0)]
    assert "given negatives" in result.description
    with pytest.raises(recsmith.InputError, match="none for the users '2'"):
        recsmith.load(log, given_negatives=write("1 4 5\n", "sample.txt")).leave_one_out()


def test_a_history_column_counts_only_if_it_names_items(write):
    for history, items in (("x a", ["x", "a", "b"]), ("loyal customer", ["a", "b"])):
        data = recsmith.load(write(f"user_id,parent_asin,history\nu,a,{history.split()[0]}\nu,b,{history}\n"))
        assert histories_of(data) == {"u": items}


def test_forge_sequences_are_newest_first(write):
    data = recsmith.load(write("user_history,target_item\nc;b;a,d\n"))
    assert list(histories_of(data).values()) == [["a", "b", "c", "d"]]


def prompts(*rows):
    return "system,user,answer\n" + "".join(f"Predict.,History: {history} Next?,{answer}\n" for history, answer in rows)


def test_forge_prompts_train_on_sids_and_test_on_items(write):
    train = write(prompts((A + B + A, C)), "s1.csv")
    test = write(prompts((B + A, "c2;d")), "s1_test.csv")
    data = recsmith.load(train, test=test, sids=write(TABLE, "sids.csv"))
    (split,) = data.splits()
    assert sorted(split.catalogue.ids) == ["a", "b", "c", "c2", "d"]
    assert named(split, split.train) == [["a", "b", "a"]]
    assert named(split, split.test.queries.histories) == [["b", "a"]]
    assert sorted(named(split, split.test.targets)[0]) == ["c2", "d"]
    assert split.catalogue.sids.codes[split.validation.targets.values].tolist() == [[1, 2, 3]]
    with pytest.raises(recsmith.InputError, match="`sids=`"):
        recsmith.load(train, test=test)


@pytest.mark.parametrize(("history", "words"), [(A + "C7", "whole SIDs"), ("C9000C8192C16384", "`sid_levels=`")])
def test_prompts_of_another_shape_are_refused(write, history, words):
    with pytest.raises(recsmith.InputError, match=words):
        recsmith.load(write(prompts((history, B))))


def test_items_with_no_sid_are_refused_or_dropped_and_counted(write):
    log = write("user,item\nu,a\nu,e\nu,b\n")
    table = write(TABLE, "sids.csv")
    with pytest.raises(recsmith.InputError, match="`drop_uncoded=True`"):
        recsmith.load(log, sids=table)
    assert recsmith.load(log, sids=table, drop_uncoded=True).summary()["dropped"] == {"no_sid": 1}


@pytest.mark.parametrize("flags", [(), ("--shard-rows", 1000)], ids=["loaded", "streamed"])
def test_the_example_config_runs_on_files_in_forges_layout(cli, write, tmp_path, flags):
    random = np.random.default_rng(0)
    codes = random.integers(6, size=(40, 3))
    sids = ["".join(f"C{code + 8192 * level}" for level, code in enumerate(row)) for row in codes]
    walks = [[(start + step) % 40 for step in range(5)] for start in random.integers(40, size=120)]
    texts = ["".join(sids[item] for item in walk[:-1]) for walk in walks]
    table = TABLE.partition("\n")[0] + "".join(f"\ni{item},{a},{b},{c}" for item, (a, b, c) in enumerate(codes))
    write(table, "AL-GR-Tiny/item_info/tiny_item_sid_final.csv")
    write(prompts(*((texts[row], sids[walks[row][-1]]) for row in range(100))), "AL-GR-Tiny/train_data/s1_tiny.csv")
    write(
        prompts(*((texts[row], f"i{walks[row][-1]}") for row in range(100, 120))),
        "AL-GR-Tiny/test_data/s1_tiny_test.csv",
    )
    config = write((Path(__file__).parents[2] / "examples/forge.toml").read_text(), "forge.toml")
    command = ["run", "--config", config, *tiny_flags(), "--set", "max_epochs=25", *flags, "--scratch", tmp_path]
    (row,) = cli(*command, "--out", tmp_path / "run", "--json").json["results"]
    assert row["queries"] == 20
    assert row["metrics"]["HR@20"] > 0.8  # by chance it is a half


def test_amazon_2014_literals_are_data_and_never_run(write):
    log = write("user,item\nu,a\nu,b\n")
    items = write("{'asin': 'a', 'title': \"Bob's\", 'categories': [['X', 'Y']]}\n{'asin': 'b'}\n", "meta.json")
    assert sorted(recsmith.load(log, items).catalogue.texts) == ["", "Bob's. X, Y"]
    with pytest.raises(recsmith.InputError, match="row 1: this is not a plain Python literal"):
        recsmith.load(log, write("{'asin': open('x', 'w')}\n{'asin': 'b'}\n", "meta.json"))


def test_every_public_sample_loads(real_data, cli):
    folder = real_data / "formats"
    used = set()

    def run(command):
        words = [folder / word if "/" in word else word for word in command.split()]
        used.update(word for word in words if isinstance(word, Path))
        return cli(*words, "--json").json

    for command, users in {
        "amazon18/Gift_Cards_5.json.gz --items amazon18/meta_Gift_Cards.json.gz": 458,
        "amazon18/Magazine_Subscriptions_5.json.gz --items amazon18/meta_Magazine_Subscriptions.json.gz": 348,
        "amazon18/Magazine_Subscriptions.csv": 535,
        "amazon23/All_Beauty.csv.gz": 253,
        "forge/train_data.csv": 10,
        "forge/qwen_finetune_data.jsonl": 10,
        "letter/Beauty.inter.json --sids letter/Beauty.index.json": 22_363,
        "recbole/Scientific.train.inter --test recbole/Scientific.test.inter "
        "--validation recbole/Scientific.valid.inter": 2928,
        "s3rec/LastFM.txt --given-negatives s3rec/LastFM_sample.txt": 1090,
        "sasrec/Video.txt": 886,
    }.items():
        assert run(f"data {command}")["users"] == users, command
    assert run("score trec/results.test --truth trec/qrels.test")["queries"] == 3
    metadata = folder / "amazon14/meta_Amazon_Instant_Video.json.gz"
    used.add(metadata)
    video = recsmith.load(pl.DataFrame({"user": ["u"], "item": ["B000GFDAUG"]}), metadata)
    assert video.catalogue.texts.to_list() == ["Amazon Instant Video"]
    assert {file.name for file in folder.glob("*/*") if file not in used} == {"LICENSE.md", "out.test.a"}
    whole = recsmith.load(real_data / "amazon18-scientific-multimodal/interactions.csv").summary()
    assert run("data recbole/")["interactions"] == whole["interactions"]
