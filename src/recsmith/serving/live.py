"""The model that a server answers with, which is replaced when its files change."""

import gc
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import copy_context
from dataclasses import dataclass
from pathlib import Path

from recsmith.core.arrays import Ragged
from recsmith.core.hashing import fingerprint
from recsmith.core.progress import logger
from recsmith.core.recommender import Recommender
from recsmith.core.split import Queries
from recsmith.io.stored import MODEL
from recsmith.models.records import ModelManifest

_SECONDS_BETWEEN_LOOKS = 1.0
_LARGE_BATCH = 32

_Stamp = tuple[tuple[int, int, int] | None, ...]
"""The inode, the size and the time of each watched file, or None for one that is absent."""


@dataclass(frozen=True, eq=False)
class LiveModel:
    """A model that is ready to answer."""

    recommender: Recommender
    kind: str
    key: str


class Watcher:
    """Keeps the model of a folder open, and opens it again whenever it or the other `files` have been replaced.

    The old model answers until the new one is ready, and goes on if the new one cannot be opened.

    Attributes:
        current: The model to answer with.
        error: Why the last opening failed, or None if it did not.
    """

    def __init__(self, folder: Path, files: Sequence[Path], open_model: Callable[[], Recommender]) -> None:
        self._folder = folder
        self._files = [folder / MODEL.manifest, *files]
        self._open_model = open_model
        self._stamp = self._look()
        self.current = self._open()
        self.error: str | None = None

    def refresh(self) -> None:
        """Open the model again if any of its files has changed."""
        stamp = self._look()
        if stamp == self._stamp:
            return
        try:
            opened = self._open()
        except Exception as error:  # whatever is wrong with the new model, the old one must go on
            if self._look() == stamp:
                self._stamp = stamp
                self.error = str(error)
                logger.warning("Keeping the model that is open. %s", error)
            return
        if self._look() != stamp:  # replaced again meanwhile, so its parts may be of two models
            return
        self._stamp = stamp
        self.current = opened
        self.error = None
        gc.collect()
        logger.info("Now serving the %s model %s.", opened.kind, opened.key)

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Refresh in another thread while the block runs."""
        stopped = threading.Event()

        def watch() -> None:
            while not stopped.wait(_SECONDS_BETWEEN_LOOKS):
                self.refresh()

        thread = threading.Thread(target=copy_context().run, args=(watch,), name="recsmith-watcher")
        thread.start()
        try:
            yield
        finally:
            stopped.set()
            thread.join()

    def _look(self) -> _Stamp:
        return tuple(map(_read_stamp, self._files))

    def _open(self) -> LiveModel:
        recommender = self._open_model()
        # So that no request pays for what is cached or compiled on first use. A large batch takes other paths.
        for size in (1, _LARGE_BATCH):
            recommender.recommend(Queries(Ragged.from_lists([[0]] * size)), 1)
        manifest = MODEL.read_manifest(self._folder, ModelManifest).content
        return LiveModel(
            recommender, manifest["kind"], fingerprint(manifest["record"]["key"], recommender.catalogue.fingerprint)
        )


def _read_stamp(path: Path) -> tuple[int, int, int] | None:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns
