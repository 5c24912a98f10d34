"""Running a function on every task: in this process, or on Ray. It is the same function either way."""

import logging
import os
import secrets
import site
import sys
import warnings
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, chdir, contextmanager, redirect_stdout
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Literal, TypeAlias

from recsmith.core.cores import count_cores
from recsmith.core.errors import InputError, RecsmithError, UnavailableError
from recsmith.core.free_memory import measure_free_memory
from recsmith.core.memory import find_failed_allocation
from recsmith.core.progress import logger
from recsmith.parallel.work_folder import is_fault_of_system

Need: TypeAlias = Literal["cores", "one core", "a GPU"]
"""What one task can use."""
Runner: TypeAlias = Callable[[Callable[..., object], Sequence[Any], Any, Need], Generator[Any, None, None]]
"""Takes `function(task, shared)`, the tasks, what they share and their need, and yields each result as it comes."""

_RETRIES = 5
_THREADS = 2
"""For tasks that use one core each. More would multiply the memory."""
_FORWARDED_PREFIXES = ("HF_", "HUGGINGFACE_", "TRANSFORMERS_", "SENTENCE_TRANSFORMERS_", "RECSMITH_", "XDG_CACHE_HOME")


def run_here(
    function: Callable[..., object], tasks: Sequence[Any], shared: Any, need: Need
) -> Generator[Any, None, None]:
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
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_USAGE_STATS_REPORT_URL": "nowhere",  # or it would still report, once, that reports are off
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on every system, this keeps Ray to the loopback address
        **_choose_token(),
    }


@cache
def _choose_token() -> dict[str, str]:
    """A process keeps the first token that Ray loads. So this is chosen once, and is the user's own if there is one."""
    if os.environ.get("RAY_AUTH_TOKEN") or os.environ.get("RAY_AUTH_TOKEN_PATH"):
        return {}
    usual_place = Path.home() / ".ray" / "auth_token"
    if usual_place.is_file():
        return {"RAY_AUTH_TOKEN_PATH": str(usual_place)}
    return {"RAY_AUTH_TOKEN": secrets.token_hex(32)}


@contextmanager
def workers(address: str | None, task_bytes: float = 0) -> Iterator[Runner]:
    """Yield the runner for the Ray cluster at an address or `local`, or for this process if the address is None.

    Ray runs only as many tasks at once as fit in memory, if each takes `task_bytes`.
    """
    if address is None:
        yield run_here
        return
    ray = _import_ray()
    with ExitStack() as stack:
        stack.enter_context(redirect_stdout(sys.stderr))  # Ray prints its notices among our results
        if ray.is_initialized():
            logger.debug("Using the Ray cluster that the caller has connected to.")
        elif address == "local":
            stack.enter_context(_starting_local(ray, task_bytes))
        else:
            stack.enter_context(_connected(ray, address, {"RAY_USAGE_STATS_ENABLED": "0"}))
        yield partial(_run_on_ray, task_bytes)


def _import_ray() -> Any:
    try:
        import ray
    except ImportError:
        raise UnavailableError("Ray is not installed. Install it with: pip install 'recsmith[ray]'") from None
    return ray


@contextmanager
def _starting_local(ray: Any, task_bytes: float) -> Iterator[None]:
    # Ray takes its memory from the root control group, and so misses the limit of a Slurm job or a systemd unit.
    tasks_that_fit = max(1, int(measure_free_memory() // max(task_bytes, 1)))
    options = {"include_dashboard": False, "num_cpus": tasks_that_fit if tasks_that_fit < count_cores() else None}
    # Ray read the variable that keeps it to loopback when it was imported, into this constant.
    constants = ray._private.ray_constants
    was_open = constants.ENABLE_RAY_CLUSTER
    constants.ENABLE_RAY_CLUSTER = False
    try:
        with TemporaryDirectory() as home, _connected(ray, "local", private_ray_environment(Path(home)), **options):
            yield
    finally:
        constants.ENABLE_RAY_CLUSTER = was_open


@contextmanager
def _connected(ray: Any, address: str, variables: Mapping[str, str], **options: object) -> Iterator[None]:
    """Ray takes some options only as variables, which its processes then inherit."""
    try:
        with _setting_environment(variables):
            ray.init(address, logging_level=logging.ERROR, log_to_driver=False, **options)
    except (ConnectionError, ValueError, RuntimeError, ray.exceptions.RayError) as error:
        raise UnavailableError(f"Ray could not be reached at {address!r}: {error}") from None
    try:
        yield
    finally:
        ray.shutdown()


@contextmanager
def _setting_environment(variables: Mapping[str, str]) -> Iterator[None]:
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


@dataclass(frozen=True)
class _Surroundings:
    """What a path means, and where pretrained models come from, in the process that runs the job."""

    folder: Path
    home: Path
    variables: dict[str, str]

    @classmethod
    def of_this_process(cls) -> "_Surroundings":
        # Not tokens: Ray shows a task's variables to everyone who can reach the cluster.
        names = [name for name in os.environ if name.startswith(_FORWARDED_PREFIXES) and not name.endswith("_TOKEN")]
        return cls(Path.cwd(), Path.home(), {name: os.environ[name] for name in names})

    @contextmanager
    def entered(self) -> Iterator[None]:
        """Take on the working folder and the home folder, where this machine has them."""
        with ExitStack() as stack:
            if os.access(self.folder, os.X_OK):
                stack.enter_context(chdir(self.folder))
            if os.access(self.home, os.X_OK):
                stack.enter_context(_setting_environment({"HOME": str(self.home)}))
            yield


@dataclass
class _Outcome:
    """What a task on Ray sends back. Our own errors travel as values, and so are not wrapped in a traceback."""

    result: object = None
    error: Exception | None = None
    warnings: Sequence[str] = ()


def _run_task(function: Callable[..., object], task: Any, shared: Any, surroundings: _Surroundings) -> _Outcome:
    logger.setLevel(logging.INFO)
    outcome = _Outcome()
    with surroundings.entered(), warnings.catch_warnings(record=True) as caught:
        try:
            outcome.result = function(task, shared)
        except Exception as error:
            outcome.error = _prepare_to_send(error)
    outcome.warnings = [f"{each.category.__name__}: {each.message}" for each in caught]
    return outcome


def _prepare_to_send(error: Exception) -> Exception:
    """An error loses its causes on the way, so what they tell goes into its class. A bug is raised with its trace."""
    failed_allocation = find_failed_allocation(error)
    if failed_allocation is not None:
        return MemoryError(str(failed_allocation))
    if isinstance(error, InputError):
        return (UnavailableError if is_fault_of_system(error) else InputError)(str(error))
    if isinstance(error, RecsmithError | OSError):
        return error
    raise error


def _choose_resources(nodes: Sequence[Mapping[str, float]], need: Need, task_bytes: float) -> dict[str, int]:
    """Choose what each task reserves, given what each node has."""
    working = [node for node in nodes if node.get("CPU", 0) >= 1]
    with_gpus = [node for node in working if node.get("GPU", 0) >= 1] if need == "a GPU" else []
    # The estimate is cautious, and a task that asked for more than any node has would wait for ever.
    memory = min(task_bytes, max((node.get("memory", 0) for node in with_gpus or working), default=task_bytes))
    if not with_gpus:
        return {"memory": int(memory)}
    # A process keeps the first GPU that it has used, so each task needs a new one.
    return {"memory": int(memory), "num_gpus": 1, "max_calls": 1}


def _run_on_ray(
    task_bytes: float, function: Callable[..., object], tasks: Sequence[Any], shared: Any, need: Need
) -> Generator[Any, None, None]:
    ray = _import_ray()
    surroundings = _Surroundings.of_this_process()
    remote = ray.remote(
        **_choose_resources([node["Resources"] for node in ray.nodes() if node["Alive"]], need, task_bytes),
        runtime_env={"env_vars": surroundings.variables},  # libraries read them when they are imported
        max_retries=_RETRIES,
        scheduling_strategy="SPREAD",
    )(_run_task)
    shared_reference = ray.put(shared)
    pending = [remote.remote(function, task, shared_reference, surroundings) for task in tasks]
    warned: set[str] = set()
    try:
        while pending:
            finished, pending = ray.wait(pending, num_returns=1)
            outcome: _Outcome = ray.get(finished[0])
            for warning in outcome.warnings:
                if warning not in warned:
                    warned.add(warning)
                    logger.warning("On a worker: %s", warning)
            if outcome.error is not None:
                raise outcome.error
            yield outcome.result
    except ray.exceptions.OutOfMemoryError as error:  # Ray has killed a worker to save its node
        raise MemoryError from error
    except ray.exceptions.WorkerCrashedError:
        raise RecsmithError(
            f"A Ray worker died {_RETRIES + 1} times over one shard. The same command carries on from here. "
            "If the system killed it for its memory, lower `scaling(shard_rows=)`."
        ) from None
    except ray.exceptions.RayError as error:
        raise RecsmithError(f"Ray could not finish a shard. The same command carries on from here. {error}") from None
    finally:
        for reference in pending:
            ray.cancel(reference)
