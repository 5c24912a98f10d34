"""Compression and encodings: the text that was saved, or a refusal that names the cause."""

import bz2
import gzip
import logging
import lzma
import subprocess

import pytest
from xopen import xopen

import recsmith
from recsmith import InputError
from recsmith.io.tables import text_files
from recsmith.io.tables.text_files import open_text, sample_unpacked

PLAIN_ROWS = "".join(f"B{number};Garden tent no. {number};{number % 90}.5\n" for number in range(3000))
COMPRESSIONS = ["gz", "bz2", "xz", "zst"]


def read_text(path, code_page=None):
    with open_text(path, code_page) as text:
        return text.read()


def compress(folder, text, ending):
    path = folder / f"packed.{ending}"
    with xopen(path, "wb", threads=0) as file:
        file.write(text.encode())
    return path.read_bytes()


def make_table(*titles):
    return "item_id;title;price\n" + "".join(f"A{number};{title};4.5\n" for number, title in enumerate(titles))


@pytest.mark.parametrize("ending", COMPRESSIONS)
def test_compression_is_told_from_the_content_and_needs_no_other_program(write, tmp_path, monkeypatch, ending):
    monkeypatch.delattr(subprocess, "Popen")
    packed = compress(tmp_path, PLAIN_ROWS, ending)
    assert len(packed) < len(PLAIN_ROWS) / 2
    assert read_text(write(packed, "log.csv")) == PLAIN_ROWS
    assert read_text(write(packed + packed, "joined.csv.gz")) == PLAIN_ROWS * 2
    assert read_text(write(PLAIN_ROWS, f"unpacked.csv.{ending}")) == PLAIN_ROWS


@pytest.mark.parametrize("ending", COMPRESSIONS)
def test_a_cut_or_damaged_compressed_file_is_refused(write, tmp_path, ending):
    packed = compress(tmp_path, PLAIN_ROWS, ending)
    for damaged in (packed[:20], packed[: len(packed) // 2], packed[:-1], packed[:10] + b"\xff" * 40 + packed[50:]):
        with pytest.raises(InputError, match="compressed file is damaged or cut short"):
            read_text(write(damaged))


@pytest.mark.parametrize("pack", [gzip.compress, bz2.compress, lzma.compress])
def test_a_compressed_file_may_be_in_any_encoding(write, pack):
    text = make_table("Café crème")
    assert read_text(write(pack(text.encode("cp1252")))) == text
    assert read_text(write(pack(text.encode("utf-16")))) == text


def test_the_unpacked_size_is_estimated(write):
    assert sample_unpacked(write(PLAIN_ROWS)) == (PLAIN_ROWS.encode(), 1.0)
    path = write(gzip.compress(PLAIN_ROWS.encode()))
    _, growth = sample_unpacked(path)
    assert growth * path.stat().st_size == pytest.approx(len(PLAIN_ROWS), rel=0.1)


@pytest.mark.parametrize(
    ("encoding", "title"),
    [
        ("cp1252", "thé"),
        ("cp1252", "Mug £5"),
        ("cp1252", "Acme® soap™"),
        ("cp1252", "Die Höhe des unteren Rands"),
        ("cp1252", "São João"),
        ("cp1252", "Café crème, Größe €5"),
        ("cp1251", "Чайник для дома"),
        ("gbk", "红色的帐篷和户外用品"),
        ("cp932", "赤いテントとかばん"),
        ("cp949", "가족을 위한 빨간 텐트와 가방"),
    ],
)
@pytest.mark.parametrize("repeats", [1, 9])
def test_a_code_page_is_guessed_and_the_guess_is_logged(write, caplog, monkeypatch, encoding, title, repeats):
    monkeypatch.setattr(logging.getLogger("recsmith"), "handlers", [caplog.handler])
    text = make_table(*[title] * repeats) + PLAIN_ROWS
    with caplog.at_level(logging.INFO, "recsmith"):
        assert read_text(write(text.encode(encoding))) == text
    assert "is not UTF-8; reading it as" in caplog.text


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
def test_unicode_is_read_as_what_it_is_even_if_a_code_page_is_named(write, encoding):
    text = make_table("Café", "Чайник", "\N{TENT}\N{TEAPOT}")
    assert read_text(write(text.encode(encoding)), "cp1250") == text


@pytest.mark.parametrize(("encoding", "title"), [("cp1252", "Café"), ("gbk", "红色的帐篷和户外用品")])
@pytest.mark.parametrize("block_bytes", [1000, 1001, 1002])
def test_the_first_letter_outside_ascii_may_come_many_blocks_in(write, monkeypatch, encoding, title, block_bytes):
    monkeypatch.setattr(text_files, "_BLOCK_BYTES", block_bytes)
    text = PLAIN_ROWS + make_table(*[title] * 200)
    assert read_text(write(text.encode(encoding))) == text


@pytest.mark.parametrize(
    "content",
    [
        make_table("thé").encode() + b"A9;caf\xe9;1\n",
        make_table("thé").encode() + PLAIN_ROWS.encode() + b"A9;caf\xe9;1\n",
        make_table(*["Чайник для дома"] * 9).encode() + b"A9;\xd0;1\n",
        make_table("红色的帐篷").encode()[:-6],
    ],
    ids=["a stray byte", "a stray byte blocks later", "half a letter", "cut inside a letter"],
)
def test_damaged_utf_8_is_refused_and_not_taken_for_a_code_page(write, monkeypatch, content):
    monkeypatch.setattr(text_files, "_BLOCK_BYTES", 1000)
    with pytest.raises(InputError, match=r"encoding is mixed or unknown, near b.*`reading\(encoding=\)`"):
        read_text(write(content))


@pytest.mark.parametrize("content", [bytes(range(256)), make_table("a\0b").encode(), b"\0\0\0"])
def test_a_binary_file_is_refused(write, content):
    with pytest.raises(InputError, match="not a text or Parquet file"):
        read_text(write(content))


def test_a_named_code_page_reaches_every_file_that_load_reads(write):
    def write_polish(text, name):
        return write(text.encode("cp1250"), name)

    train = write_polish("user,item\nu,łódź\nu,żagiel\nu,wiosło\n", "shop.train.csv")
    write_polish("user,item\nu,śruba\n", "shop.test.csv")
    items = write_polish("item,title\nłódź,Mała łódź\n", "items.csv")
    vectors = write_polish("item;embedding\nłódź;[1,2]\nśruba;[3,4]\n", "vectors.csv")
    sids = write_polish("item,sid\nłódź,0-0\nżagiel,0-1\nwiosło,1-0\nśruba,1-1\n", "sids.csv")
    negatives = write_polish("user,item\nu,łódź\n", "negatives.csv")
    with recsmith.reading(encoding="cp1250"):
        data = recsmith.load(train, items, embeddings=vectors, sids=sids, given_negatives=negatives)
    assert set(data.catalogue.ids) == {"łódź", "żagiel", "wiosło", "śruba"}
    assert data.catalogue.titles.drop_nulls().to_list() == ["Mała łódź"]
    assert data.provenance.content["vector_rows_outside_catalogue"] == 0
    assert data.provenance.content["negatives_outside_catalogue"] == 0


def test_an_unknown_encoding_is_refused(cli, write):
    cli("data", write("user,item\nu,a\n"), "--encoding", "latin-99").refuses("no encoding 'latin-99'")
