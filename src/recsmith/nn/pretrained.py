"""Loading models from Hugging Face or a folder: quietly, with no usage reports, and with clear errors.

Hugging Face's libraries take no argument for usage reports, warnings or progress bars: each has only a switch for the
whole process. So each switch is set for the length of one load, and then put back as the caller had it.
"""

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from recsmith.core.errors import InputError, RecsmithError

_MAX_CAUSE_LENGTH = 300


@contextmanager
def loading_pretrained(name: str, setting: str) -> Iterator[None]:
    """Wrap the imports and calls that load a pretrained model.

    Args:
        name: The model's name on the Hub, or its folder.
        setting: The setting with which the user chose it, for the error message.
    """
    with _disable_telemetry(), _hide_warnings(), _hide_progress_bars():
        try:
            yield
        except RecsmithError:
            raise
        except (OSError, ValueError) as error:
            cause = " ".join(str(error).split())[:_MAX_CAUSE_LENGTH]
            advice = f"Check the network, or set {setting} to another name or a local folder."
            raise InputError(f"Could not load {name!r}: {cause} {advice}") from error


@contextmanager
def _disable_telemetry() -> Iterator[None]:
    # The environment variable of this name is read only once, on import, which the caller may already have done.
    # The constant is what huggingface_hub and transformers consult, on every request.
    from huggingface_hub import constants

    was_disabled = constants.HF_HUB_DISABLE_TELEMETRY
    constants.HF_HUB_DISABLE_TELEMETRY = True
    try:
        yield
    finally:
        constants.HF_HUB_DISABLE_TELEMETRY = was_disabled


@contextmanager
def _hide_warnings() -> Iterator[None]:
    """Drop this thread's warnings from transformers, which would report every layer that is left out on purpose."""
    from transformers.utils.logging import get_logger

    loading_thread = threading.get_ident()

    def is_shown(record: logging.LogRecord) -> bool:
        return record.levelno >= logging.ERROR or record.thread != loading_thread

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
