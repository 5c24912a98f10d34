"""Loading models from a folder, from Hugging Face's cache or, failing that, from the Hub.

A load fetches weights and settings, and never code or kernels. It sends no usage report, and asks no service to convert
anything. Hugging Face's libraries take no argument for most of this: they have only switches for the whole process. So
each switch is set for the length of one load, and then put back as the caller had it.
"""

import logging
import os
import threading
from collections.abc import Callable, Iterator, MutableMapping
from contextlib import contextmanager
from dataclasses import dataclass
from http import HTTPStatus
from multiprocessing import TimeoutError as NoAnswerError
from multiprocessing.pool import ThreadPool
from pathlib import Path
from typing import Any, NoReturn, TypeVar

from safetensors import SafetensorError

from recsmith.core.errors import RecsmithError, UnavailableError, format_values
from recsmith.core.memory import is_out_of_memory
from recsmith.core.progress import logger

_MAX_CAUSE_LENGTH = 300
_HUB_SECONDS = 8.0
"""How long the Hub may take over its first answer."""
_SWITCHES = threading.RLock()
"""Two threads that loaded at once would put back each other's settings."""

LoadedT = TypeVar("LoadedT")


@dataclass(frozen=True)
class Source:
    """Where a pretrained model comes from."""

    name: str
    """Its name on the Hub, or its folder."""
    setting: str
    """The setting with which the user chose it."""
    cache: str | None = None
    """Where its library keeps downloads, if that is not Hugging Face's own cache."""

    @property
    def location(self) -> str:
        """The name as the libraries take it."""
        return os.path.expanduser(self.name)  # noqa: PTH111, since a Path would also rewrite a name

    def refuse(self, reason: str) -> UnavailableError:
        """Make the error for a model that is there, but cannot give right answers."""
        return UnavailableError(f"Cannot use {self.name!r}: {reason}. Set {self.setting} to another model.")

    def refuse_missing(self, weights: list[str]) -> UnavailableError:
        """Make the error for weights that transformers would draw at random."""
        return self.refuse(f"its files lack these weights, or hold them in another shape: {format_values(weights, 3)}")

    def fail(self, cause: str, fix: str) -> UnavailableError:
        """Make the error for a model that could not be loaded."""
        advice = f"{fix}, or set {self.setting} to another name or a local folder."
        return UnavailableError(f"Could not load {self.name!r}: {cause.rstrip('.')}. {advice}")


def load_pretrained(source: Source, load: Callable[[bool], LoadedT], key_file: str | None = None) -> LoadedT:
    """Load from the disk if that can be done, and otherwise from the Hub if it answers.

    Args:
        source: The model.
        load: Does the loading. Its argument is the libraries' `local_files_only`.
        key_file: A file whose absence `load` would not report, though it changes the result. The cache is tried first
            only if it holds that file, or knows that the model has none.
    """
    from huggingface_hub import try_to_load_from_cache

    def is_known(file: str) -> bool:
        return try_to_load_from_cache(source.name, file, source.cache) is not None

    with loading_pretrained(source.name, source.setting):
        if Path(source.location).is_dir():
            return load(True)
        _check_hub_name(source)
        is_in_doubt = key_file is not None and not is_known(key_file)
        cached = None if is_in_doubt else _try_the_cache(load)
        if cached is not None:
            return cached

        obstacle = _find_obstacle_to_hub(source.name)
        if obstacle is None:
            return load(False)
        cached = _try_the_cache(load) if is_in_doubt and is_known("config.json") else None
        if cached is None:
            cause = f"it is not in the cache, or not all of it, and the Hub cannot be reached ({obstacle})"
            raise source.fail(cause, "Check the network")
        logger.warning(
            "%s is used without a %s: the cache has none, and the Hub cannot be asked.", source.name, key_file
        )
        return cached


def _check_hub_name(source: Source) -> None:
    from huggingface_hub.errors import HFValidationError
    from huggingface_hub.utils._validators import validate_repo_id

    try:
        validate_repo_id(source.name)
    except HFValidationError:
        raise source.fail("there is no such folder", "Check the path") from None


def _try_the_cache(load: Callable[[bool], LoadedT]) -> LoadedT | None:
    try:
        return load(True)
    except (RecsmithError, SafetensorError):  # the files are there, so the Hub would not help
        raise
    except Exception as error:  # a missing file shows as many kinds of error
        if is_out_of_memory(error):
            raise
        return None


def _find_obstacle_to_hub(name: str) -> str | None:
    """Ask the Hub about a model once, and return why it cannot be used. The libraries would retry for minutes."""
    from huggingface_hub import model_info
    from huggingface_hub.errors import HfHubHTTPError

    # In a thread, because `timeout` holds for each of a host's addresses in turn, and not at all for looking them up.
    with ThreadPool(1) as pool:
        answer = pool.apply_async(model_info, [name], {"timeout": 2 * _HUB_SECONDS})
        try:
            answer.get(_HUB_SECONDS)
        except NoAnswerError:
            return f"no answer in {_HUB_SECONDS:g} seconds"
        except HfHubHTTPError as error:
            status = error.response.status_code
            is_down = status >= HTTPStatus.INTERNAL_SERVER_ERROR or status == HTTPStatus.TOO_MANY_REQUESTS
            return f"it answers with the status {status}" if is_down else None
        except Exception as error:
            return describe_error(error)
    return None


def load_config(source: Source) -> Any:
    """Load the config of a transformers model."""
    from transformers import AutoConfig

    def load(local: bool) -> Any:
        return AutoConfig.from_pretrained(source.location, local_files_only=local, trust_remote_code=False)

    config = load_pretrained(source, load)
    check_not_quantized(source, config)
    return config


def check_not_quantized(source: Source, config: Any) -> None:
    """Refuse a model whose layers would fetch their kernels when they first run."""
    if getattr(config, "quantization_config", None):
        raise source.refuse("its weights are quantized, and those need kernels that recsmith does not fetch")


def choose_attention(device_type: str) -> str | None:
    """On short rows, the CPU's fused kernel is the slower one. On a GPU, transformers takes it where it can."""
    return "eager" if device_type == "cpu" else None


def choose_kernels(attention: str | None = None) -> dict[str, str | None]:
    """Return the arguments that overrule any kernel that a config names. None is transformers' own choice."""
    return {"attn_implementation": attention, "experts_implementation": None}


def load_model(source: Source, config: Any, dtype: Any, attention: str | None = None) -> tuple[Any, list[str]]:
    """Load a transformers model with no head. Returns it, and the names of the weights that its files lack."""
    from transformers import AutoModel

    def load(local: bool) -> tuple[Any, Any]:
        try:
            return AutoModel.from_pretrained(
                source.location,
                config=config,
                dtype=dtype,
                local_files_only=local,
                trust_remote_code=False,
                use_safetensors=True,
                use_kernels=False,
                ignore_mismatched_sizes=True,
                output_loading_info=True,
                **choose_kernels(attention),
            )
        except OSError as error:
            if not local and "use_safetensors" in str(error):  # its advice is for a programmer
                raise source.refuse("it has no weights in the safetensors format") from error
            raise

    model, report = load_pretrained(source, load)
    return model, sorted({*report["missing_keys"], *(name for name, *_ in report["mismatched_keys"])})


def check_vocabulary(tokenizer: Any) -> None:
    """Report a tokenizer's missing files. Without them, transformers makes one that knows no word."""
    if len(tokenizer) <= len(tokenizer.added_tokens_decoder) + 1:
        raise FileNotFoundError("its tokenizer has no vocabulary")


def describe_error(error: BaseException) -> str:
    """Put a library's error on one short line."""
    return " ".join(str(error).split())[:_MAX_CAUSE_LENGTH].rstrip(".") or type(error).__name__


@contextmanager
def trying(source: Source, task: str) -> Iterator[None]:
    """Refuse the model if the block fails. Architectures are too many to list, so each is tried before the work."""
    try:
        yield
    except RecsmithError:
        raise
    except Exception as error:
        if is_out_of_memory(error):
            raise
        raise source.refuse(f"{task} ({describe_error(error)})") from error


@contextmanager
def loading_pretrained(name: str, setting: str) -> Iterator[None]:
    """Wrap the imports and calls that load or build a pretrained model.

    Args:
        name: The model's name on the Hub, or its folder.
        setting: The setting with which the user chose it, for the error message.
    """
    source = Source(name, setting)
    with _SWITCHES, _disable_services(), _hide_warnings(), _hide_progress_bars():
        try:
            yield
        except RecsmithError:
            raise
        except SafetensorError as error:
            cause = f"its weights are damaged or cut short ({describe_error(error)})"
            raise source.fail(cause, "Delete them and get them again") from error
        except Exception as error:
            if is_out_of_memory(error):
                raise
            if "trust_remote_code" in str(error):
                raise source.refuse("it needs code of its own, which recsmith never runs") from error
            raise source.fail(describe_error(error), "Check the name and the model's files") from error


@contextmanager
def _disable_services() -> Iterator[None]:
    import kernels  # type: ignore[import-untyped]
    from huggingface_hub import constants
    from transformers.integrations import hub_kernels

    with (
        # The environment variable of this name is read only once, on import, which the caller may already have done.
        _replacing(vars(constants), "HF_HUB_DISABLE_TELEMETRY", True),
        _replacing(os.environ, "DISABLE_SAFETENSORS_CONVERSION", "1"),
        _replacing(os.environ, "USE_HUB_KERNELS", "0"),
        # GPT-Neo ignores that switch when it is imported, and RWKV when it is built. On an error they use plain torch.
        _replacing(vars(kernels), "get_kernel", _refuse_kernel),
        _replacing(vars(hub_kernels), "get_kernel", _refuse_kernel),
    ):
        yield


def _refuse_kernel(name: str, *_: object, **__: object) -> NoReturn:
    raise FileNotFoundError(f"it needs the kernel {name}, which recsmith does not fetch")


@contextmanager
def _replacing(values: MutableMapping[str, Any], name: str, value: object) -> Iterator[None]:
    before = values.get(name)
    values[name] = value
    try:
        yield
    finally:
        if before is None:
            values.pop(name, None)
        else:
            values[name] = before


@contextmanager
def _hide_warnings() -> Iterator[None]:
    """Drop this thread's warnings from transformers, which would report every layer that is left out on purpose."""
    from transformers.utils.logging import get_logger

    loading_thread = threading.get_ident()

    def is_shown(record: logging.LogRecord) -> bool:
        is_from_this_load = record.thread == loading_thread and record.name.startswith("transformers")
        return record.levelno >= logging.ERROR or not is_from_this_load

    handlers = list(get_logger().handlers)
    for handler in handlers:
        handler.addFilter(is_shown)
    try:
        yield
    finally:
        for handler in handlers:
            handler.removeFilter(is_shown)


@contextmanager
def _hide_progress_bars() -> Iterator[None]:
    from huggingface_hub.utils.tqdm import disable_progress_bars
    from transformers.utils.logging import set_tqdm_hook

    def make_hidden_bar(make_bar: Callable[..., Any], arguments: Any, options: Any) -> Any:
        return make_bar(*arguments, **(options | {"disable": True}))

    callers_hook = set_tqdm_hook(make_hidden_bar)
    try:
        with disable_progress_bars():
            yield
    finally:
        set_tqdm_hook(callers_hook)
