"""A job in steps, each over many shards. A finished shard is a folder, which survives a kill."""

import errno
import json
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from recsmith.core.errors import InputError, RecsmithError
from recsmith.core.hashing import fingerprint
from recsmith.core.progress import logger, progress
from recsmith.core.version import VERSION
from recsmith.io.atomic import remove
from recsmith.io.download import cache_folder
from recsmith.io.stored import reading_stored
from recsmith.io.tables.sources import ReadOptions, current_read_options, files_of, reading
from recsmith.parallel.scale import scale
from recsmith.parallel.sizing import NoRoom
from recsmith.parallel.workers import Need, Runner, run_here, workers

_SUMMARY = "summary.json"
_PUBLISHING = "publishing"

Work = Callable[[Path, Any, Any], Any]
"""Given an empty folder, a task and what all tasks share: writes files, and returns JSON values."""


@dataclass(frozen=True)
class Shard:
    folder: Path

    @cached_property
    def summary(self) -> Any:
        with reading_stored(self.folder):
            return json.loads((self.folder / _SUMMARY).read_text(encoding="utf-8"))


def files_in(shards: Sequence[Shard], pattern: str) -> list[Path]:
    return [file for shard in shards for file in sorted(shard.folder.glob(pattern))]


def _finish(placed: tuple[Path, Any], shared: tuple[Work, Any, ReadOptions]) -> None:
    """A worker that Ray took for dead may still be running, so each try has its own draft, and the first one wins."""
    (folder, task) = placed
    (work, context, choices) = shared
    if not folder.parent.is_dir():
        raise InputError(f"A worker cannot see {folder.parent}. Inputs, --out and --scratch must be on shared storage.")
    draft = folder.with_name(f".{folder.name}.{uuid.uuid4().hex}")
    draft.mkdir()
    try:
        with reading(**asdict(choices)):
            (draft / _SUMMARY).write_text(json.dumps(work(draft, task, context)), encoding="utf-8")
        if not folder.exists():
            draft.rename(folder)
    finally:
        remove(draft)


class Job:
    """Known by its inputs and settings, so the same command finds its own shards again, and no other does."""

    def __init__(
        self, inputs: Sequence[str | Path | None], settings: Any, out: Path | None = None, resumes: bool = True
    ) -> None:
        files = [file.resolve() for each in inputs if each is not None for file in files_of(Path(each).expanduser())]
        states = [(str(file), file.stat().st_size, file.stat().st_mtime_ns) for file in files]
        key = fingerprint(
            VERSION, states, settings, scale().shard_rows, asdict(current_read_options()), resumes or uuid.uuid4().hex
        )
        place = scale().scratch or (cache_folder() / "work" if out is None else out.resolve().parent)
        self._stem = "job" if out is None else f"{out.resolve().name}.{fingerprint(str(out.resolve()))[:6]}"
        self._has_output = out is not None
        self.folder = place.resolve() / f".{self._stem}.{key}.work"
        self._run: Runner = run_here

    @property
    def was_publishing(self) -> bool:
        """Whether an earlier try got as far as writing the output, which is then its own to replace."""
        return (self.folder / _PUBLISHING).exists()

    def begin_publishing(self) -> None:
        (self.folder / _PUBLISHING).touch()

    @contextmanager
    def running(self) -> Iterator["Job"]:
        """The shards are deleted once the block has succeeded, or has met bad input."""
        self.folder.parent.mkdir(parents=True, exist_ok=True)
        lock = self.folder.with_name(f".{self._stem}.lock" if self._has_output else f"{self.folder.name}.lock")
        try:
            with FileLock(lock, timeout=0), workers(scale().ray) as self._run:
                for other in self.folder.parent.iterdir():  # of the same output, from other inputs
                    if (
                        self._has_output
                        and other.name.startswith(f".{self._stem}.")
                        and other not in (self.folder, lock)
                    ):
                        remove(other)
                self.folder.mkdir(exist_ok=True)
                try:
                    yield self
                except NoRoom:
                    raise
                except InputError:
                    self._clear()
                    raise
                self._clear()
        except Timeout:
            raise InputError(f"Another command is working in {self.folder}. Wait for it, then try again.") from None
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
                raise
            raise RecsmithError(
                f"The disk is full ({error}). Make room and run the same command: what is finished is in {self.folder}."
            ) from None

    def _clear(self) -> None:
        """Renamed first: a half-deleted shard must not pass for a whole one."""
        gone = self.folder.with_suffix(".gone")
        remove(gone)
        self.folder.rename(gone)
        remove(gone)

    def step(
        self, name: str, work: Work, tasks: Sequence[Any], shared: Any = None, need: Need = "cores"
    ) -> list[Shard]:
        return self._step(name, work, tasks, shared, self._run, need)

    def once(self, name: str, work: Callable[[Path], Any]) -> Shard:
        """A step of one shard, in this process."""
        return self._step(name, lambda out, *_: work(out), [None], None, run_here, "cores")[0]

    def _step(self, name: str, work: Work, tasks: Sequence[Any], shared: Any, run: Runner, need: Need) -> list[Shard]:
        place = self.folder / name.lower().replace(" ", "-")
        place.mkdir(exist_ok=True)
        for draft in place.glob(".*"):
            remove(draft)
        folders = [place / f"{number:06d}" for number in range(len(tasks))]
        pending = [(folder, task) for folder, task in zip(folders, tasks, strict=True) if not folder.exists()]
        if done := len(tasks) - len(pending):
            logger.info("%s: %s of %s shards were finished before.", name, f"{done:,}", f"{len(tasks):,}")
        with progress(name, len(tasks), done) as advance:
            for _ in run(_finish, pending, (work, shared, current_read_options()), need):
                advance(1)
        return list(map(Shard, folders))
