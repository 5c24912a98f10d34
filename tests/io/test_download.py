"""Amazon's logs by name, from a server on loopback that breaks off, changes its files or lacks them."""

import gzip
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest

from recsmith import RecsmithError, load, reading

REVIEWS_PATH = "/categoryFilesSmall/Gift_Cards_5.json.gz"
METADATA_PATH = "/metaFiles2/meta_Gift_Cards.json.gz"


def make_reviews(count):
    rows = (
        {"overall": 5.0, "reviewerID": f"A{n % 7}", "asin": f"B{n % 11}", "unixReviewTime": n} for n in range(count)
    )
    return gzip.compress("\n".join(map(json.dumps, rows)).encode())


@pytest.fixture
def server(monkeypatch, tmp_path):
    """A loopback file server. Each entry of `cuts` ends one response after that many bytes."""
    files = {REVIEWS_PATH: make_reviews(300), METADATA_PATH: gzip.compress(b'{"asin": "B1", "title": "A card"}\n')}
    state = SimpleNamespace(files=files, cuts=[], ranges=True, requests=[], cache=tmp_path / "amazon18")

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            state.requests.append((self.path, self.headers["Range"]))
            if self.path not in files:
                return self.send_error(404)
            body = files[self.path]
            tag = f'"{len(body)}"'
            resumes = state.ranges and self.headers["Range"] and self.headers["If-Range"] in (None, tag)
            start = int(self.headers["Range"][6:-1]) if resumes else 0
            if start >= len(body):
                self.send_response(416)
                self.send_header("Content-Range", f"bytes */{len(body)}")
            elif resumes:
                self.send_response(206)
                self.send_header("Content-Range", f"bytes {start}-{len(body) - 1}/{len(body)}")
            else:
                self.send_response(200)
            self.send_header("ETag", tag)
            self.send_header("Content-Length", str(len(body[start:])))
            self.end_headers()
            length = state.cuts.pop(0) if state.cuts else len(body)
            return self.wfile.write(body[start : start + length])

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as httpd:
        threading.Thread(target=httpd.serve_forever, args=(0.01,), daemon=True).start()
        for year in (18, 23):
            monkeypatch.setenv(f"RECSMITH_AMAZON{year}_URL", f"http://127.0.0.1:{httpd.server_port}")
        monkeypatch.setenv("RECSMITH_CACHE", str(tmp_path))
        yield state
        httpd.shutdown()


def count_interactions():
    return len(load("amazon18:Gift_Cards").histories.values)


def test_the_2023_release(server):
    ratings = b"user_id,parent_asin,rating,timestamp\nA,B1,5.0,1547589356557\n"
    server.files["/benchmark/5core/rating_only/Baby_Products.csv.gz"] = gzip.compress(ratings)
    metadata = b'{"title": "A rattle", "parent_asin": "B1", "details": {"a": [1]}}\n'
    server.files["/raw/meta_categories/meta_Baby_Products.jsonl.gz"] = gzip.compress(metadata)
    assert load("amazon23:baby products").catalogue.titles.to_list() == ["A rattle"]


def test_a_named_code_page_reaches_the_downloaded_files(server):
    server.files[REVIEWS_PATH] = gzip.compress('{"reviewerID": "A", "asin": "łódź"}\n'.encode("cp1250"))
    server.files[METADATA_PATH] = gzip.compress('{"asin": "łódź", "title": "Mała"}\n'.encode("cp1250"))
    with reading(encoding="cp1250"):
        catalogue = load("amazon18:Gift_Cards").catalogue
    assert catalogue.ids.to_list() == ["łódź"]
    assert catalogue.titles.to_list() == ["Mała"]


def test_it_downloads_once(server):
    dataset = load("amazon18:gift_cards")
    assert dataset.catalogue.titles.drop_nulls().to_list() == ["A card"]
    assert count_interactions() == 300
    assert server.requests == [(REVIEWS_PATH, None), (METADATA_PATH, None)]


@pytest.mark.parametrize("ranges", [True, False])
def test_a_broken_connection_is_picked_up(server, ranges):
    server.cuts = [100, 200]
    server.ranges = ranges
    assert count_interactions() == 300
    assert [asked for _, asked in server.requests[:3]] == [None, "bytes=100-", f"bytes={300 if ranges else 200}-"]


@pytest.mark.parametrize("count", [300, 400])
def test_a_later_command_carries_on_unless_the_file_has_changed(server, count):
    server.cuts = [100, 0, 0, 0]
    with pytest.raises(RecsmithError, match="What has arrived is kept"):
        count_interactions()
    assert not (server.cache / "Gift_Cards_5.json.gz").exists()
    if count != 300:
        server.files[REVIEWS_PATH] = make_reviews(count)
    assert count_interactions() == count
    assert server.requests[4] == (REVIEWS_PATH, "bytes=100-")


def test_a_part_that_was_already_whole(server):
    server.cache.mkdir()
    (server.cache / "Gift_Cards_5.json.gz.part").write_bytes(server.files[REVIEWS_PATH])
    assert count_interactions() == 300
    assert len(server.requests) == 2


def test_a_page_in_place_of_the_file_is_not_cached(server):
    whole = server.files[REVIEWS_PATH]
    server.files[REVIEWS_PATH] = b"<html>We have moved</html>"
    with pytest.raises(RecsmithError, match="whole gzip"):
        count_interactions()
    server.files[REVIEWS_PATH] = whole
    assert count_interactions() == 300


def test_errors_say_what_to_do(server):
    with pytest.raises(RecsmithError, match=r"404.*RECSMITH_AMAZON18_URL"):
        load("amazon18:Books")
    with pytest.raises(RecsmithError, match="Did you mean 'Gift_Cards'"):
        load("amazon18:Gift_Card")
    assert len(server.requests) == 1
