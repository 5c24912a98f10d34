"""The audit warns of what could make the metrics mislead, and of nothing else."""

import json

import pytest
from pydantic import TypeAdapter

import recsmith
from recsmith.data.audit import AuditedSummary, audit_dataset


def test_the_audit_finds_ids_that_leak_and_nothing_in_shuffled_ones(cli, write, shop, tmp_path):
    log = write("user,item\n" + "".join(f"{row // 4},{row}\n" for row in range(400)) + "0,0\n")
    outcome = cli("data", log, "--json")
    audit = outcome.json["audit"]
    assert audit["next_id"] == {"hit_rate": 0.99, "leaks": True}
    assert audit["history_length"]["most"] == 5
    assert audit["item_events"]["median"] == 1
    assert audit["repeat_share"] == 1 / 401
    assert "leaks the answer" in outcome.err
    shop.to_frame().drop("split").write_csv(tmp_path / "shop.csv")
    assert cli("data", tmp_path / "shop.csv", "--json").json["audit"]["warnings"] == []


@pytest.mark.parametrize("other", ["CAF\u00c9", "cafe\u0301", "caf\u00e9."])
def test_ids_that_look_alike_are_kept_apart_with_a_warning(cli, write, other):
    outcome = cli("data", write(f"user,item\nu,caf\u00e9\nu,{other}\n"), "--json")
    assert outcome.json["items"] == 2
    assert "item ids look alike" in outcome.err


@pytest.mark.parametrize("split", ["leave-one-out", "time", "stages", "given"])
def test_the_json_of_every_kind_of_split_has_the_declared_keys_and_types(shop, split):
    log = shop.to_frame().with_columns(timestamp=shop.histories.positions)
    summary = audit_dataset(recsmith.load(log, split=split))
    stored = json.loads(json.dumps(summary))
    assert TypeAdapter(AuditedSummary).validate_python(stored, strict=True) == summary
