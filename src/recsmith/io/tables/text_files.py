"""Opening a text file whatever its compression, encoding and line ends."""

import bz2
import codecs
import gzip
import io
import lzma
import re
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import zstandard

from recsmith.core.errors import InputError
from recsmith.core.limits import LONGEST_LINE
from recsmith.core.progress import logger

BLOCK_CHARACTERS = 1 << 24
_BYTES_AT_ONCE = 1 << 20
_OPENERS: dict[bytes, Callable[..., Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh91AY": bz2.open,
    b"\xfd7zXZ": lzma.open,
    b"\x28\xb5\x2f\xfd": lambda path, mode: io.BufferedReader(_Zstd(path.open(mode))),
}
_MARKS = {  # UTF-32's mark begins with UTF-16's, so it is tried first
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_OTHER_SCRIPTS = ["cp1251", "cp1253", "cp1255", "cp1256", "cp874", "cp932", "gb18030", "cp949", "cp950"]
_EVERYDAY_PART = {"gb18030": "gb2312", "cp949": "euc_kr"}
"""These pages give almost any bytes a meaning, so they are candidates only for text in their common characters."""
_DAMAGE = (EOFError, gzip.BadGzipFile, zlib.error, lzma.LZMAError, zstandard.ZstdError)


class _Zstd(io.RawIOBase):
    """The library's own stream takes a file that was cut short for a whole one."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._waiting = b""
        self._ready = memoryview(b"")
        self._frame: Any = None

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while not self._ready:
            if not (packed := self._waiting or self._file.read(1 << 12)):
                if self._frame is not None:
                    raise EOFError("it ends in the middle of a frame")
                return 0
            self._frame = self._frame or zstandard.ZstdDecompressor().decompressobj()
            self._ready = memoryview(self._frame.decompress(packed))
            self._waiting = b""
            if self._frame.eof:
                self._waiting = self._frame.unused_data
                self._frame = None
        size = min(len(buffer), len(self._ready))
        buffer[:size] = self._ready[:size]
        self._ready = self._ready[size:]
        return size

    def close(self) -> None:
        self._file.close()
        super().close()


def _open_bytes(path: Path) -> IO[bytes]:
    with path.open("rb") as file:
        start = file.read(8)
    return next((opener for magic, opener in _OPENERS.items() if start.startswith(magic)), open)(path, "rb")


def unpacked_start(path: Path) -> tuple[bytes, float]:
    """A file's first bytes, and about how many times larger it is unpacked. Damage is left for its reader to name."""
    try:
        with _open_bytes(path) as file:
            start = file.read(_BYTES_AT_ONCE)
    except _DAMAGE:
        return b"", 1.0
    with path.open("rb") as file:
        packed = file.read(8) != start[:8]
    return start, len(start) / len(zlib.compress(start)) if packed else 1.0


def _encoding_of(path: Path, given: str | None) -> str:
    with _open_bytes(path) as file:
        start = file.read(1024)
    if start.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise InputError(f"{path} is an old or locked workbook, or an archive. Save it as xlsx or CSV, or unpack it.")
    for mark, encoding in _MARKS.items():
        if start.startswith(mark):
            return encoding
    if b"\0" not in start:
        return _code_page(path, given) or "utf-8-sig"
    for encoding, high_bytes in (("utf-16-le", start[1::2]), ("utf-16-be", start[::2])):
        if high_bytes.count(0) > len(high_bytes) / 2:
            return encoding
    raise InputError(f"{path} is not a text or Parquet file. Give a CSV, TSV, JSON Lines, Parquet or xlsx table.")


def _code_page(path: Path, given: str | None) -> str | None:
    """None for UTF-8. The whole file decides, since its first rows may be plain ASCII."""
    decoder = codecs.getincrementaldecoder("utf-8")()
    had_unicode = False
    unbroken = 0
    with _open_bytes(path) as file:
        while unbroken <= LONGEST_LINE and (block := file.read(_BYTES_AT_ONCE)):  # the reader refuses such a line
            unbroken = 0 if b"\n" in block or b"\r" in block else unbroken + len(block)
            try:
                had_unicode |= not decoder.decode(block).isascii()
            except UnicodeDecodeError:
                sample = block + file.read(_BYTES_AT_ONCE)
                break
        else:
            if unbroken > LONGEST_LINE or not decoder.getstate()[0]:
                return None
            sample = decoder.getstate()[0]
    if given:
        return given
    stray, sound = (len(re.findall(kind, sample.decode(errors="replace"))) for kind in ("\ufffd", "[\x80-\ufffc]"))
    page = _guessed_page(sample)
    # Text that is UTF-8 elsewhere is damaged, not in a code page; reading it as one would garble ids.
    if had_unicode or sound > (0 if page == "cp1252" else stray):
        return None
    logger.info("%s is not UTF-8; reading it as %s. If its text looks wrong, pass --encoding.", path, page)
    return page


def _guessed_page(sample: bytes) -> str:
    """Latin scripts have a letter outside ASCII here and there; the others have whole words of them."""
    runs = re.findall(rb"[\x80-\xff]+", sample)
    if 2 * sum(len(run) for run in runs if len(run) > 2) <= sum(map(len, runs)):
        return "cp1252"
    from charset_normalizer import from_bytes

    words = b" ".join(re.findall(rb"[\x80-\xff][\x40-\xff]*", sample)[:2000])
    rare = {page: words.decode(core, "replace").count("\ufffd") for page, core in _EVERYDAY_PART.items()}
    best = from_bytes(
        words, cp_isolation=[page for page in _OTHER_SCRIPTS if 20 * rare.get(page, 0) < len(words)]
    ).best()
    return "cp1252" if best is None else best.encoding


@contextmanager
def opened_text(path: Path, code_page: str | None = None) -> Iterator[IO[str]]:
    """The file's text, with every line end turned into a line feed."""
    try:
        encoding = _encoding_of(path, code_page)
        with io.TextIOWrapper(_open_bytes(path), encoding=encoding) as text:
            yield text
    except UnicodeDecodeError as error:
        near = error.object[max(0, error.start - 20) : error.end + 20]
        raise InputError(
            f"{path}: the encoding is mixed or unknown, near {near!r}. Save the file as UTF-8, or pass --encoding."
        ) from None
    except _DAMAGE as error:
        raise InputError(f"{path}: the compressed file is damaged or cut short ({error}). Fetch it again.") from None


def rest_of_line(path: Path, text: IO[str]) -> str:
    line = text.readline(LONGEST_LINE)
    if len(line) == LONGEST_LINE:
        raise too_long(path)
    return line


def too_long(path: Path) -> InputError:
    return InputError(f"{path} has a row of over {LONGEST_LINE:,} characters. Check that its lines and quotes end.")


def next_block(path: Path, text: IO[str]) -> str:
    """Whole lines, or nothing at the end."""
    return text.read(BLOCK_CHARACTERS) + rest_of_line(path, text)
