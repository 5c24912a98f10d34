"""Loading models from Hugging Face or a folder: quietly, with no usage reports, and with clear errors."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from recsmith.core.errors import InputError, RecsmithError


@contextmanager
def loading_pretrained(name: str, setting: str) -> Iterator[None]:
    """Wrap the imports and calls that load `name`, which the user chose with `setting`."""
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    from transformers.utils import logging

    verbosity = logging.get_verbosity()
    bars = logging.is_progress_bar_enabled()
    logging.set_verbosity_error()  # layers that we leave out on purpose would each be reported
    logging.disable_progress_bar()
    try:
        yield
    except RecsmithError:
        raise
    except (OSError, ValueError) as error:
        cause = " ".join(str(error).split())[:300]
        raise InputError(
            f"Could not load {name!r}: {cause} Check the network, or set {setting} to another name or a local folder."
        ) from error
    finally:
        logging.set_verbosity(verbosity)
        if bars:
            logging.enable_progress_bar()
