"""Running a function on every shard: in this process, or on Ray. It is the same function either way."""

import logging
import os
import secrets
import site
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Literal, TypeAlias

from recsmith.core.errors import InputError, RecsmithError

Need: TypeAlias = Literal["cores", "one core", "a GPU"]
"""What a shard's work can use."""
Runner: TypeAlias = Callable[[Callable[..., object], Sequence[Any], Any, Need], Iterator[object]]
"""Given `function(task, shared)`, the tasks, what they share and their need: yields as each is done."""

_RETRIES = 5


def run_here(function: Callable[..., object], tasks: Sequence[Any], shared: Any, need: Need) -> Iterator[object]:
    if need != "one core":
        yield from (function(task, shared) for task in tasks)
        return
    pool = ThreadPoolExecutor(2)  # more would multiply the memory
    try:
        yield from pool.map(function, tasks, [shared] * len(tasks))
    finally:
        pool.shutdown(cancel_futures=True)


def private_ray_environment(home: Path) -> dict[str, str]:
    """For starting Ray on loopback alone, with no usage reports and no cloud detection.

    Even with reports off, Ray's head asks the clouds' metadata addresses where it is, unless its home folder holds a
    cluster description. So it is given such a `home`, and the real one's caches and packages are named apart.
    """
    (home / "ray_bootstrap_config.yaml").write_text("{}\n", encoding="ascii")
    return {
        "HOME": str(home),
        "XDG_CACHE_HOME": os.environ.get("XDG_CACHE_HOME") or str(Path.home() / ".cache"),
        "PYTHONUSERBASE": site.getuserbase(),
        "RAY_AUTH_TOKEN": secrets.token_hex(32),
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_USAGE_STATS_REPORT_URL": "nowhere",  # or it would still report, once, that reports are off
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on every system, this keeps Ray to the loopback address
    }


@contextmanager
def _environment(values: Mapping[str, str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in values}
    os.environ.update(values)
    try:
        yield
    finally:
        for name, value in before.items():
            os.environ.pop(name) if value is None else os.environ.update({name: value})


@contextmanager
def workers(address: str | None) -> Iterator[Runner]:
    if address is None:
        yield run_here
        return
    with TemporaryDirectory() as home, redirect_stdout(sys.stderr):  # Ray prints its notices among our results
        private = private_ray_environment(Path(home))
        with _environment(private if address == "local" else {"RAY_USAGE_STATS_ENABLED": "0"}):
            try:
                import ray
            except ImportError:
                raise InputError("--ray needs Ray. Install it with: pip install 'recsmith[ray]'") from None
            if ours := not ray.is_initialized():
                try:
                    options: dict[str, Any] = {"include_dashboard": False} if address == "local" else {}
                    ray.init(address, logging_level=logging.ERROR, log_to_driver=False, **options)
                except (ConnectionError, ValueError, RuntimeError, ray.exceptions.RayError) as error:
                    raise InputError(f"Ray could not be reached at {address!r}: {error}") from None
        try:
            yield _run_on_ray
        finally:
            if ours:
                ray.shutdown()


def _caught(function: Callable[..., object], task: Any, shared: Any) -> object:
    """Our own errors come back as values, so that their messages are not wrapped in a remote traceback."""
    try:
        return function(task, shared)
    except (RecsmithError, OSError) as error:
        return error


def _run_on_ray(function: Callable[..., object], tasks: Sequence[Any], shared: Any, need: Need) -> Iterator[object]:
    import ray

    gpus = int(need == "a GPU" and ray.cluster_resources().get("GPU", 0) >= 1)
    remote: Any = ray.remote(_caught).options(num_gpus=gpus, max_retries=_RETRIES, scheduling_strategy="SPREAD")
    stored = ray.put(shared)
    pending = [remote.remote(function, task, stored) for task in tasks]
    try:
        while pending:
            (done,), pending = ray.wait(pending)
            if isinstance(result := ray.get(done), Exception):
                raise result
            yield result
    except ray.exceptions.RayError as error:
        raise RecsmithError(f"Ray could not finish a shard. The same command carries on from here. {error}") from None
    finally:
        for each in pending:
            ray.cancel(each)
