"""A job: steps that each run one function over the partitions of some data.

Data that fits in memory is one partition, and nothing is written. Large data, or a `Scale` that asks for it, is cut
into many. Each finished task is then a folder, so that the same call carries on after a kill.
"""

import json
import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, TypeVar

from recsmith.core.errors import UnavailableError
from recsmith.core.hashing import fingerprint
from recsmith.core.memory import explaining_memory
from recsmith.core.progress import logger, progress
from recsmith.core.version import VERSION
from recsmith.io.tables.sources import File, list_files
from recsmith.parallel.rows import EVERY_KEY, KeyRange, even_ranges
from recsmith.parallel.scale import Scale
from recsmith.parallel.sizing import PROGRAM_BYTES, Input, require_room
from recsmith.parallel.store import DiskStore, MemoryStore, Shard, Store, Summary
from recsmith.parallel.work_folder import ShardFolder, WorkFolder
from recsmith.parallel.workers import Need, Runner, run_here, workers

Task = TypeVar("Task")
Shared = TypeVar("Shared")

_LAYOUT = 3
"""Raise this when a step changes what it stores, so that older shards are not taken up."""
_ADVICE_IN_MEMORY = "Give it more memory, or have it work in shards on disk with `scaling(shard_rows=100000)`."
_GPU_ADVICE = "Choose a smaller encoder, or use `device='cpu'`."


class Job:
    """One run of `score`, `embed` or a `sid` command, in memory or on disk.

    Args:
        scale: What the caller of the entry point asked for with `scaling`.
        inputs: All that the job reads. It can be resumed only if these are files.
        settings: All else that decides its result, as arguments of `fingerprint`.
        large: Whether the data is too large for memory, as `is_large` tells.
        out: The file or folder that the job will write, beside which its work is kept.
        resumes: False if the inputs and the settings do not tell this job from another.
    """

    def __init__(
        self,
        scale: Scale,
        inputs: Sequence[Input | None],
        settings: Sequence[object],
        *,
        large: bool,
        out: Path | None = None,
        resumes: bool = True,
    ) -> None:
        self._scale = scale
        self._run: Runner = run_here
        self._folder: WorkFolder | None = None
        self._task_bytes = PROGRAM_BYTES
        self._memory_advice = "Lower `scaling(shard_rows=)`."
        self._can_shard = any(source is not None for source in inputs)
        self._repeated_notes: set[str] = set()
        if large or scale.asked_for:
            key = identify_work(scale, inputs, settings) if resumes else None
            files = [source for source in inputs if isinstance(source, File)]
            self._folder = WorkFolder(key, files, scale.scratch, out)

    @property
    def on_disk(self) -> bool:
        return self._folder is not None

    def shard_rows(self, default: int) -> int | None:
        """Return the most rows that a task may hold, or None in memory, where one task takes them all."""
        if not self.on_disk:
            return None
        return self._scale.shard_rows or default

    def key_ranges(self, rows: int, default: int) -> list[KeyRange]:
        """Cut the hashes of so many rows into partitions, of `default` rows unless the scale says otherwise."""
        size = self.shard_rows(default)
        return [EVERY_KEY] if size is None else even_ranges(rows, size)

    def require_room(
        self, what: str, *, memory: float, work: float, outputs: Mapping[Path, float] | None = None, advice: str
    ) -> None:
        """Refuse a job on disk that cannot fit, given the bytes of its memory, its work folder and its outputs.

        Each task on Ray then reserves that memory, and `advice` is given if memory runs out all the same.
        """
        self._task_bytes = memory + PROGRAM_BYTES
        self._memory_advice = advice
        if self._folder is not None:
            require_room(what, memory, advice, {self._folder.path: work - self._folder.measure(), **(outputs or {})})

    @property
    def was_publishing(self) -> bool:
        """Whether an earlier try got as far as writing the output, which is then its own to replace."""
        return self._folder is not None and self._folder.was_publishing

    def begin_publishing(self) -> None:
        """Note that the output is about to be written."""
        if self._folder is not None:
            self._folder.begin_publishing()

    @contextmanager
    def running(self) -> Iterator["Job"]:
        """Hold the work folder and the workers while the block runs the steps and reads their shards."""
        with self._explaining_memory("The job"):
            if self._folder is None:
                yield self
                return
            with self._folder.locked(), workers(self._scale.ray, self._task_bytes) as self._run, self._folder.in_use():
                yield self

    def step(
        self,
        name: str,
        work: Callable[[Store, Task, Shared], Summary],
        tasks: Sequence[Task],
        shared: Shared,
        need: Need = "cores",
    ) -> list[Shard[Summary]]:
        """Run `work(store, task, shared)` for each task, here or on Ray. No two steps of a job have the same name."""
        return self._run_step(name, _Work(work, shared), tasks, self._run, need, logging.INFO)

    def once(self, name: str, work: Callable[[Store], Summary]) -> Shard[Summary]:
        """Run a step of one task in this process. A resumed job does not run it again."""
        whole = _Work(lambda store, *_: work(store), None)
        return self._run_step(name, whole, [None], run_here, "cores", logging.WARNING)[0]

    def _run_step(
        self, name: str, work: "_Work", tasks: Sequence[object], run: Runner, need: Need, note_level: int
    ) -> list[Shard[Any]]:
        """Notes of `note_level` and above are logged for the tasks that ran earlier or in another process."""
        with self._explaining_memory(name):
            if self._folder is None:
                return [work.run(MemoryStore(), task) for task in tasks]
            shards = self._folder.prepare_step(name, len(tasks))
            finished = [shard for shard in shards if shard.path.exists()]
            pending = [_Pending(*each) for each in zip(tasks, shards, strict=True) if not each[1].path.exists()]
            if finished:
                logger.info("%s: %s of %s shards were finished before.", name, f"{len(finished):,}", f"{len(tasks):,}")
            for shard in finished:
                self._repeat_notes(shard, note_level)
            results = run(_run_into_folder, pending, work, need)
            with progress(name, len(tasks), len(finished)) as advance, closing(results):
                for shard in results:
                    if run is not run_here:
                        self._repeat_notes(shard, note_level)
                        _refuse_missed_file(shard)
                    advance(1)
        return [Shard(DiskStore(shard.path)) for shard in shards]

    def _repeat_notes(self, shard: ShardFolder, lowest_level: int) -> None:
        for level, text in shard.read_notes():
            if level >= lowest_level and text not in self._repeated_notes:
                self._repeated_notes.add(text)
                logger.log(level, "%s", text)

    def _explaining_memory(self, what: str) -> AbstractContextManager[None]:
        if not self._can_shard:
            return nullcontext()  # such as the SIDs that a model builds, for which its caller has the advice
        advice = _ADVICE_IN_MEMORY
        if self._folder is not None:
            advice = f"{self._memory_advice} Or give it more memory: it then carries on from the finished shards."
        return explaining_memory(what, advice, _GPU_ADVICE)


def _refuse_missed_file(shard: ShardFolder) -> None:
    missed = shard.find_missed_file()
    if missed is not None:
        raise UnavailableError(
            f"A worker cannot see {missed}. Make it visible to every node at that path, and run the same command."
        )


@dataclass(frozen=True)
class _Work:
    """A step's function, with what its tasks share."""

    function: Callable[..., object]
    shared: object

    def run(self, store: Store, task: object) -> Shard[Any]:
        store.put_summary(json.dumps(self.function(store, task, self.shared)))
        return Shard(store)


@dataclass(frozen=True)
class _Pending:
    """A task, and the folder that it is to become."""

    task: object
    shard: ShardFolder


def _run_into_folder(pending: _Pending, work: _Work) -> ShardFolder:
    pending.shard.fill(lambda store: work.run(store, pending.task))
    return pending.shard


def identify_work(scale: Scale, inputs: Sequence[Input | None], settings: Sequence[object]) -> str | None:
    """Return the key by which the same call finds its own shards again, or None if an input is not a file."""
    states: list[object] = []
    for source in inputs:
        if isinstance(source, File):
            files = [path.resolve() for path in list_files(source.path)]
            states += [(str(path), path.stat().st_size, path.stat().st_mtime_ns) for path in files]
            states.append(asdict(source.options))
        elif source is not None:
            return None
    return fingerprint(VERSION, _LAYOUT, states, scale.shard_rows, *settings)
