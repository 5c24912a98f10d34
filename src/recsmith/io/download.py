"""Downloads that carry on where they broke off, and are never taken for whole until they are."""

import gzip
import http.client
import os
import re
import urllib.error
import urllib.request
import zlib
from pathlib import Path

from filelock import FileLock

from recsmith.core.errors import RecsmithError
from recsmith.core.progress import logger, progress

_FRUITLESS_TRIES = 3
_MOST_TRIES = 50
_TIMEOUT_SECONDS = 60
_BLOCK_BYTES = 1 << 16


def cache_folder() -> Path:
    base = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return Path(os.environ.get("RECSMITH_CACHE") or base / "recsmith")


def download_gzip(url: str, target: Path, advice: str) -> Path:
    """Fetch a gzip file to `target`, unless it is there already. `advice` ends any error."""
    if target.exists():
        return target
    if not url.startswith(("http://", "https://")):
        raise RecsmithError(f"{url} is not an http or https address. {advice}")
    target.parent.mkdir(parents=True, exist_ok=True)
    part, version, lock = (target.with_name(f"{target.name}.{ending}") for ending in ("part", "version", "lock"))
    with FileLock(lock):
        if target.exists():  # another process fetched it while we waited
            return target
        logger.info("Downloading %s to %s.", url, target)
        _fetch_with_retries(url, part, version, advice)
        try:
            with gzip.open(part) as content:
                while content.read(1 << 24):
                    pass
        except (OSError, EOFError, zlib.error) as error:
            part.unlink()
            raise RecsmithError(f"{url} did not give a whole gzip file ({error}). {advice}") from None
        part.replace(target)
        version.unlink(missing_ok=True)
    return target


def _size(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0


def _fetch_with_retries(url: str, part: Path, version: Path, advice: str) -> None:
    fruitless = 0
    cause = ""
    for _ in range(_MOST_TRIES):
        before = _size(part)
        try:
            _fetch(url, part, version)
            return
        except urllib.error.HTTPError as error:
            cause = f"the server answered {error.code} {error.reason}"
            if error.code == http.HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
                if error.headers.get("Content-Range") == f"bytes */{before}":
                    return
                part.unlink(missing_ok=True)
            elif error.code < http.HTTPStatus.INTERNAL_SERVER_ERROR:
                break
        except (OSError, http.client.HTTPException) as error:
            cause = str(getattr(error, "reason", error))
        fruitless = 0 if _size(part) > before else fruitless + 1
        if fruitless == _FRUITLESS_TRIES:
            break
    kept = " What has arrived is kept, and the same command carries on from there." if _size(part) else ""
    raise RecsmithError(f"Could not download {url}: {cause}.{kept} {advice}")


def _fetch(url: str, part: Path, version: Path) -> None:
    have = _size(part)
    headers = {}
    if have:
        headers["Range"] = f"bytes={have}-"
        if _size(version):  # the server starts over if its file has changed since
            headers["If-Range"] = version.read_text(encoding="utf-8")
    with urllib.request.urlopen(urllib.request.Request(url, headers=headers), timeout=_TIMEOUT_SECONDS) as response:
        resumed = re.match(r"bytes (\d+)-", response.headers.get("Content-Range", ""))
        start = min(have, int(resumed[1])) if resumed else 0
        length = response.headers.get("Content-Length", "")
        total = start + int(length) if length.isdecimal() else None
        with part.open("ab") as file, progress(f"Downloading {part.stem}", total, start) as advance:
            file.truncate(start)
            version.write_text(response.headers.get("ETag") or response.headers.get("Last-Modified", ""), "utf-8")
            while block := response.read1(_BLOCK_BYTES):
                file.write(block)
                advance(len(block))
    if total is not None and _size(part) < total:
        raise ConnectionError(f"the connection closed after {_size(part):,} of {total:,} bytes")
