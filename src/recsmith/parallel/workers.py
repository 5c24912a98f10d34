"""Running a function on every task: in this process, or on Ray. It is the same function either way."""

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
"""What one task can use."""
Runner: TypeAlias = Callable[[Callable[..., object], Sequence[Any], Any, Need], Iterator[object]]
"""Takes `function(task, shared)`, the tasks, what they share and their need, and yields as each task is done."""

_RETRIES = 5
_THREADS = 2
"""For tasks that use one core each. More would multiply the memory."""


def run_here(function: Callable[..., object], tasks: Sequence[Any], shared: Any, need: Need) -> Iterator[object]:
    """Run the tasks in this process."""
    if need != "one core":
        for task in tasks:
            yield function(task, shared)
        return
    pool = ThreadPoolExecutor(_THREADS)
    try:
        yield from pool.map(function, tasks, [shared] * len(tasks))
    finally:
        pool.shutdown(cancel_futures=True)


def private_ray_environment(home: Path) -> dict[str, str]:
    """Return the variables that start Ray on loopback alone, with no usage reports and no cloud detection.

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
def workers(address: str | None) -> Iterator[Runner]:
    """Yield the runner for the Ray cluster at an address or `local`, or for this process if the address is None."""
    if address is None:
        yield run_here
        return
    with TemporaryDirectory() as home, redirect_stdout(sys.stderr):  # Ray prints its notices among our results
        variables = private_ray_environment(Path(home)) if address == "local" else {"RAY_USAGE_STATS_ENABLED": "0"}
        with _setting_environment(variables):
            connected_here = _connect(address)
        try:
            yield _run_on_ray
        finally:
            if connected_here:
                _import_ray().shutdown()


@contextmanager
def _setting_environment(variables: Mapping[str, str]) -> Iterator[None]:
    """Set variables while Ray starts. It takes these options in no other way, and its processes inherit them."""
    before = {name: os.environ.get(name) for name in variables}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value


def _import_ray() -> Any:
    try:
        import ray
    except ImportError:
        raise InputError("`scaling(ray=)` needs Ray. Install it with: pip install 'recsmith[ray]'") from None
    return ray


def _connect(address: str) -> bool:
    """Connect to Ray and return True, unless the caller has connected already."""
    ray = _import_ray()
    if ray.is_initialized():
        return False
    options = {"include_dashboard": False} if address == "local" else {}
    try:
        ray.init(address, logging_level=logging.ERROR, log_to_driver=False, **options)
    except (ConnectionError, ValueError, RuntimeError, ray.exceptions.RayError) as error:
        raise InputError(f"Ray could not be reached at {address!r}: {error}") from None
    return True


def _return_errors(function: Callable[..., object], task: Any, shared: Any) -> object:
    """Run a task and return our own errors as values, so that their messages are not wrapped in a remote traceback."""
    try:
        return function(task, shared)
    except (RecsmithError, OSError) as error:
        return error


def _run_on_ray(function: Callable[..., object], tasks: Sequence[Any], shared: Any, need: Need) -> Iterator[object]:
    ray = _import_ray()
    has_gpus = ray.cluster_resources().get("GPU", 0) >= 1
    gpus = 1 if need == "a GPU" and has_gpus else 0
    remote = ray.remote(_return_errors).options(num_gpus=gpus, max_retries=_RETRIES, scheduling_strategy="SPREAD")
    shared_reference = ray.put(shared)
    pending = [remote.remote(function, task, shared_reference) for task in tasks]
    try:
        while pending:
            finished, pending = ray.wait(pending, num_returns=1)
            result = ray.get(finished[0])
            if isinstance(result, Exception):
                raise result
            yield result
    except ray.exceptions.RayError as error:
        raise RecsmithError(f"Ray could not finish a shard. The same command carries on from here. {error}") from None
    finally:
        for reference in pending:
            ray.cancel(reference)
