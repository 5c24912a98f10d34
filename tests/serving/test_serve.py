"""`serve`: its answers, its refusals, and a real process on loopback."""

import asyncio
import json
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from http.client import HTTPConnection
from unittest import mock

import numpy as np
import polars as pl
import pytest
from fastapi.testclient import TestClient
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis_jsonschema import from_schema

import recsmith
from recsmith.serving.app import make_app
from recsmith.serving.batching import Batcher, answer_together
from recsmith.serving.live import LiveModel, Watcher
from recsmith.serving.messages import MOST_BODY_BYTES, RecommendRequest
from recsmith.serving.opening import open_model
from tests.helpers import Zoo

JSON = {"content-type": "application/json"}
ANY_JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(st.characters(), max_size=5),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.text(st.characters(), max_size=3), inner, max_size=2)
    ),
    max_leaves=5,
)


def watch(folder):
    return Watcher(folder, [], partial(open_model, folder))


@pytest.fixture(scope="module")
def timed_zoo(shop):
    """Its models read times and searches, so that every field of a request has an effect."""
    log = shop.to_frame().drop("split").with_columns(timestamp=1_700_000_000 + pl.int_range(pl.len()), query="item_id")
    return Zoo(recsmith.load(log.head(900)).leave_one_out(), max_epochs=1, trees=0, trend_weight=1)


@pytest.fixture(scope="module", params=["repeat", "hstu", "hybrid", "generator"])
def served(request, timed_zoo, tmp_path_factory):
    folder = tmp_path_factory.mktemp("served") / "model"
    timed_zoo[request.param].save(folder)
    with TestClient(make_app(watch(folder))) as client:
        yield timed_zoo[request.param], client


def test_an_answer_is_what_suggest_gives_and_names_unknown_ids(served):
    model, client = served
    first, second, *others = model.catalogue.ids[:30]
    body = {"history": [first, "x", second], "k": 5, "only": [*others, 7], "exclude": [others[0], "x"]}
    answer = client.post("/recommend", json=body).json()
    expected = model.suggest(**body)
    assert (answer["items"], answer["unknown"]) == (expected.items, ["x", "7"])
    assert answer["scores"] == pytest.approx(expected.scores)
    health = client.get("/health").json()
    assert (health["status"], health["kind"], health["model"]) == ("ok", model.kind, answer["model"])


def test_requests_that_share_a_batch_get_the_answers_that_they_would_alone(served):
    model, _ = served
    ids = model.catalogue.ids.to_list()
    bodies = [{"history": ids[start : start + start % 4]} for start in range(8)]
    bodies += [{"history": ids[:2], "k": 3}, {"history": ids[:2], "keep_seen": True}, {"only": []}]
    bodies += [{"history": ids[start:][:1], "exclude": ids[start::2]} for start in (0, 1)]
    bodies += [{"history": ids[:2], "times": [1_700_000_000, later]} for later in (1_700_000_001, 1_800_000_000)]
    bodies += [{"query": text} for text in ids[:2] if model.reads_queries]
    requests = [RecommendRequest(**body) for body in [{"history": ids[:2], "times": [1]}, *bodies]]
    refused, *answers = answer_together(LiveModel(model, model.kind, ""), requests)
    assert isinstance(refused, recsmith.InputError)
    for body, answer in zip(bodies, answers, strict=True):
        alone = model.suggest(**{"history": []} | body)
        assert answer.items == alone.items
        np.testing.assert_allclose(answer.scores, alone.scores, atol=1e-4)


def test_requests_that_arrive_together_share_one_call(zoo):
    model = mock.Mock(wraps=zoo["sasrec"], catalogue=zoo["sasrec"].catalogue)
    batcher = Batcher(lambda: LiveModel(model, "sasrec", ""))

    async def ask_at_once():
        return await asyncio.gather(*(batcher.ask(RecommendRequest(history=[f"item-{n}"])) for n in range(70)))

    answers = asyncio.run(ask_at_once())
    assert [len(call.args[0]) for call in model.recommend_among.call_args_list] == [64, 6]
    assert answers[66].items == zoo["sasrec"].suggest(["item-66"]).items


def test_requests_from_the_openapi_description_get_no_server_error(served):
    model, client = served
    described = client.get("/openapi.json").json()
    reference = described["paths"]["/recommend"]["post"]["requestBody"]["content"]["application/json"]["schema"]
    schema = described["components"]["schemas"][reference["$ref"].rpartition("/")[2]]
    known = st.lists(st.sampled_from(model.catalogue.ids.to_list()), max_size=4)
    moments = st.integers(-(2**63), 2**63 - 1) | st.datetimes().map(str) | st.integers(16 * 10**8, 18 * 10**8)
    timed = known.flatmap(
        lambda ids: st.fixed_dictionaries(
            {"history": st.just(ids)},
            optional={"times": st.lists(moments, min_size=len(ids), max_size=len(ids)), "now": moments},
        )
    )
    wrong = st.dictionaries(st.sampled_from([*schema["properties"], "\ud800"]), ANY_JSON, max_size=2)
    statuses = set()

    @settings(max_examples=150)
    @given(from_schema(schema) | timed | wrong | ANY_JSON)
    def send(body):
        response = client.post("/recommend", content=json.dumps(body), headers=JSON)
        statuses.add(response.status_code)
        assert ("items" if response.status_code == 200 else "detail") in response.json()

    send()
    assert statuses == {200, 422}


@pytest.mark.parametrize(
    ("body", "status", "words"),
    [
        ('{"history": "a,b"}', 422, "history: Input should be a valid list"),
        ('{"history": ["a", 1.5]}', 422, "history[1]"),
        ('{"k": 1001}', 422, "k: Input should be less than or equal to 1000"),
        ('{"histroy": []}', 422, "histroy: Extra inputs"),
        ('{"k": NaN}', 422, "k: "),
        ('{"history": ["\\ud800"]}', 422, "history[0]"),
        (json.dumps({"history": ["a"] * 10_001}), 422, "at most 10000 items"),
        ('{"query": "tea"}', 422, "reads no search query"),
        ('{"now": 5}', 422, "cannot use `times` or `now`"),
        ('{"history": [', 422, "the body: JSON decode error"),
        ("[" * 100_000, 400, "parsing the body"),
        (b"\xff\xfe{", 400, "parsing the body"),
        (" " * MOST_BODY_BYTES + "{}", 413, "more than 1,048,576 bytes"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_bad_input_is_refused_with_its_cause(zoo, tmp_path, body, status, words):
    zoo["popularity"].save(tmp_path / "model")
    response = TestClient(make_app(watch(tmp_path / "model"))).post("/recommend", content=body, headers=JSON)
    assert response.status_code == status
    assert words in response.json()["detail"]


def test_a_damaged_model_is_not_picked_up_and_a_later_one_is(zoo, tmp_path):
    folder = tmp_path / "model"
    zoo["popularity"].save(folder)
    watcher = watch(folder)
    zoo["item-knn"].save(folder, overwrite=True)
    (folder / "weights.safetensors").write_bytes(b"cut")
    watcher.refresh()
    assert (watcher.current.kind, "weights.safetensors" in watcher.error) == ("popularity", True)
    zoo["item-knn"].save(folder, overwrite=True)
    watcher.refresh()
    assert (watcher.current.kind, watcher.error) == ("item-knn", None)


def test_a_port_in_use_is_named(cli, zoo, tmp_path):
    zoo["popularity"].save(tmp_path / "model")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        cli("serve", tmp_path / "model", "--port", taken.getsockname()[1]).refuses("Cannot listen", "--port")


def test_a_real_server_swaps_models_under_load_and_stops_cleanly(zoo, shop, tmp_path):
    zoo["popularity"].save(tmp_path / "live")
    zoo["item-knn"].save(tmp_path / "chosen")
    command = [sys.executable, "-m", "recsmith", "serve", tmp_path / "live", "--port", "0", "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            url = json.loads("".join(iter(server.stdout.readline, "}\n")) + "}")["url"]
            assert url.startswith("http://127.0.0.1:")

            def ask_until_the_model_changes(first_model):
                connection = HTTPConnection(url.removeprefix("http://"), timeout=60)
                deadline = time.monotonic() + 60
                while time.monotonic() < deadline:
                    connection.request("POST", "/recommend", '{"history": ["item-1"]}', JSON)
                    response = connection.getresponse()
                    answer = json.loads(response.read())
                    assert response.status == 200
                    if answer["model"] != first_model:
                        break
                connection.close()
                return answer

            before = ask_until_the_model_changes(None)
            with ThreadPoolExecutor(4) as clients:
                answers = clients.map(ask_until_the_model_changes, [before["model"]] * 4)
                fitted = recsmith.fit(tmp_path / "chosen", shop, tmp_path / "live", overwrite=True)
                assert [answer["items"] for answer in answers] == [fitted.suggest(["item-1"]).items] * 4
            assert before["items"] == zoo["popularity"].suggest(["item-1"]).items

            # A request that has begun is answered before the server stops.
            unfinished = HTTPConnection(url.removeprefix("http://"), timeout=60)
            unfinished.request("POST", "/recommend", b"{", JSON | {"content-length": "2"})
            ask_until_the_model_changes(None)
            server.send_signal(signal.SIGTERM)
            time.sleep(0.5)
            unfinished.send(b"}")
            assert unfinished.getresponse().status == 200
            unfinished.close()
            assert server.wait(60) == 0
        finally:
            server.kill()
