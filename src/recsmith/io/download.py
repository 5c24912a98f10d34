"""Downloads that resume where they broke off, and that are never taken for whole until they are."""

import gzip
import http.client
import os
import re
import urllib.error
import urllib.request
import zlib
from dataclasses import dataclass
from http import HTTPStatus
from pathlib import Path

from filelock import FileLock

from recsmith.core.errors import RecsmithError
from recsmith.core.progress import logger, progress

_MOST_TRIES = 50
_MOST_TRIES_WITHOUT_PROGRESS = 3
_TIMEOUT_SECONDS = 60
_BLOCK_BYTES = 1 << 16


def cache_folder() -> Path:
    """Return the folder for downloads and caches. It comes from the environment, so only entry points call this."""
    base = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return Path(os.environ.get("RECSMITH_CACHE") or base / "recsmith")


def download_gzip(url: str, target: Path, advice: str) -> Path:
    """Fetch a gzip file to `target`, unless it is there already. `advice` ends any error's message."""
    if target.exists():
        return target
    if not url.startswith(("http://", "https://")):
        raise RecsmithError(f"{url} is not an http or https address. {advice}")
    target.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{target}.lock"):  # this waits, since whoever holds it is fetching the same file
        if not target.exists():
            logger.info("Downloading %s to %s.", url, target)
            download = _Download(url, Path(f"{target}.part"), Path(f"{target}.version"), advice)
            download.fetch_with_retries()
            download.check_gzip()
            download.partial.replace(target)
            download.version.unlink(missing_ok=True)
    return target


@dataclass(frozen=True)
class _Download:
    """A download that is under way."""

    url: str
    partial: Path
    """Holds the bytes that have arrived."""
    version: Path
    """Holds the ETag or the date of the server's file when those bytes were fetched."""
    advice: str

    def fetch_with_retries(self) -> None:
        tries_without_progress = 0
        cause = ""
        for _ in range(_MOST_TRIES):
            size_before = _measure(self.partial)
            try:
                self._fetch_rest()
                return
            except urllib.error.HTTPError as error:
                cause = f"the server answered {error.code} {error.reason}"
                if error.code == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
                    if error.headers.get("Content-Range") == f"bytes */{size_before}":
                        return  # every byte had arrived already
                    self.partial.unlink(missing_ok=True)
                elif error.code < HTTPStatus.INTERNAL_SERVER_ERROR:
                    break
            except (OSError, http.client.HTTPException) as error:
                cause = str(getattr(error, "reason", error))
            tries_without_progress = 0 if _measure(self.partial) > size_before else tries_without_progress + 1
            if tries_without_progress == _MOST_TRIES_WITHOUT_PROGRESS:
                break
        message = f"Could not download {self.url}: {cause}."
        if _measure(self.partial):
            message += " What has arrived is kept, and the same command carries on from there."
        raise RecsmithError(f"{message} {self.advice}")

    def _fetch_rest(self) -> None:
        size_before = _measure(self.partial)
        headers = {}
        if size_before:
            headers["Range"] = f"bytes={size_before}-"
            if _measure(self.version):  # the server starts over if its file has changed since
                headers["If-Range"] = self.version.read_text(encoding="utf-8")
        request = urllib.request.Request(self.url, headers=headers)
        with urllib.request.urlopen(request, timeout=_TIMEOUT_SECONDS) as response:
            resumed = re.match(r"bytes (\d+)-", response.headers.get("Content-Range", ""))
            start = min(size_before, int(resumed[1])) if resumed else 0
            length = response.headers.get("Content-Length", "")
            total = start + int(length) if length.isdecimal() else None
            version = response.headers.get("ETag") or response.headers.get("Last-Modified", "")
            with self.partial.open("ab") as file, progress(f"Downloading {self.partial.stem}", total, start) as advance:
                file.truncate(start)
                self.version.write_text(version, encoding="utf-8")
                while block := response.read1(_BLOCK_BYTES):
                    file.write(block)
                    advance(len(block))
        if total is not None and _measure(self.partial) < total:
            raise ConnectionError(f"the connection closed after {_measure(self.partial):,} of {total:,} bytes")

    def check_gzip(self) -> None:
        """Delete and refuse what has arrived unless it unpacks to its end, as an error page does not."""
        try:
            with gzip.open(self.partial) as content:
                while content.read(1 << 24):
                    pass
        except (OSError, EOFError, zlib.error) as error:
            self.partial.unlink()
            raise RecsmithError(f"{self.url} did not give a whole gzip file ({error}). {self.advice}") from None


def _measure(path: Path) -> int:
    """Return a file's size in bytes, and 0 if it is absent."""
    return path.stat().st_size if path.exists() else 0
