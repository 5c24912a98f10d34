"""Opening a text file whatever its compression, encoding and line ends."""

import bz2
import codecs
import gzip
import io
import lzma
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any, TypeVar

import zstandard

from recsmith.core.errors import InputError
from recsmith.core.progress import log

Parsed = TypeVar("Parsed")

_OPENERS: dict[bytes, Callable[..., Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh91AY": bz2.open,
    b"\xfd7zXZ": lzma.open,
    b"\x28\xb5\x2f\xfd": lambda path, _: _open_zstd(path),
}
_MARKS = {  # UTF-32's mark begins with UTF-16's, so it is tried first
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_DAMAGE = (EOFError, gzip.BadGzipFile, zlib.error, lzma.LZMAError, zstandard.ZstdError)


def _open_zstd(path: Path) -> IO[bytes]:
    # The library's stream reader takes a file that was cut short for a whole one, so frames are checked here.
    whole, rest = io.BytesIO(), path.read_bytes()
    while rest:
        frame = zstandard.ZstdDecompressor().decompressobj()
        whole.write(frame.decompress(rest))
        if not frame.eof:
            raise EOFError("it ends in the middle of a frame")
        rest = frame.unused_data
    whole.seek(0)
    return whole


def _open_bytes(path: Path) -> IO[bytes]:
    with path.open("rb") as file:
        start = file.read(8)
    return next((opener for magic, opener in _OPENERS.items() if start.startswith(magic)), open)(path, "rb")


def _encoding_of(path: Path, start: bytes) -> str:
    if start.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise InputError(f"{path} is a workbook or a zip archive. Save the sheet as CSV, or unpack the archive.")
    for mark, encoding in _MARKS.items():
        if start.startswith(mark):
            return encoding
    if b"\0" not in start:
        return "utf-8-sig"
    for encoding, high_bytes in (("utf-16-le", start[1::2]), ("utf-16-be", start[::2])):
        if high_bytes.count(0) > len(high_bytes) / 2:
            return encoding
    raise InputError(f"{path} is not a text or Parquet file. Give a CSV, TSV, JSON Lines or Parquet table.")


def parse_text(path: Path, parse: Callable[[IO[str]], Parsed]) -> Parsed:
    """Call `parse` on the file's text, with every line end turned into a line feed."""
    try:
        with _open_bytes(path) as file:
            encoding = _encoding_of(path, file.read(1024))
        try:
            with io.TextIOWrapper(_open_bytes(path), encoding=encoding) as text:
                return parse(text)
        except UnicodeDecodeError as error:
            # Text that is UTF-8 elsewhere is damaged, not in a code page; reading it as one would garble ids.
            if encoding != "utf-8-sig" or not error.object.decode("utf-8", "ignore").isascii():
                raise
        log.info("%s is not UTF-8; reading it as Windows-1252.", path)
        with io.TextIOWrapper(_open_bytes(path), encoding="cp1252") as text:
            return parse(text)
    except UnicodeDecodeError as error:
        near = error.object[max(0, error.start - 20) : error.end + 20]
        raise InputError(f"{path}: the encoding is mixed or unknown, near {near!r}. Save the file as UTF-8.") from None
    except _DAMAGE as error:
        raise InputError(f"{path}: the compressed file is damaged or cut short ({error}). Fetch it again.") from None
