import io
import logging
import os
from concurrent.futures import ThreadPoolExecutor

import pytest
from huggingface_hub import constants
from huggingface_hub.utils import are_progress_bars_disabled
from transformers.utils import logging as transformers_logging
from transformers.utils.hub import http_user_agent

from recsmith import InputError
from recsmith.nn.pretrained import loading_pretrained


def draws_a_progress_bar():
    screen = io.StringIO()
    list(transformers_logging.tqdm(range(3), file=screen))
    return screen.getvalue() != ""


def test_usage_reports_are_off_during_a_load_even_if_the_hub_was_imported_first(monkeypatch):
    monkeypatch.delenv("HF_HUB_DISABLE_TELEMETRY", raising=False)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", False)
    with loading_pretrained("model", "backbone"):
        assert "telemetry/off" in http_user_agent()
    assert "telemetry/off" not in http_user_agent()
    assert "HF_HUB_DISABLE_TELEMETRY" not in os.environ


def test_only_the_loading_threads_warnings_are_hidden(monkeypatch):
    screen = io.StringIO()
    monkeypatch.setattr(transformers_logging.get_logger(), "handlers", [logging.StreamHandler(screen)])
    logger = transformers_logging.get_logger("transformers.modeling_utils")
    with loading_pretrained("model", "backbone"), ThreadPoolExecutor(1) as other_thread:
        logger.warning("hidden")
        logger.error("an error")
        other_thread.submit(logger.warning, "another thread").result()
    logger.warning("afterwards")
    assert screen.getvalue().splitlines() == ["an error", "another thread", "afterwards"]


def test_a_failed_load_names_the_setting_and_gives_the_progress_bars_back():
    def load():
        with loading_pretrained("some/model", "text_encoder"):
            assert not draws_a_progress_bar()
            assert are_progress_bars_disabled()
            raise OSError("No such\n model.")

    bars_before = (draws_a_progress_bar(), are_progress_bars_disabled())
    with pytest.raises(InputError, match=r"'some/model': No such model\. .* set text_encoder"):
        load()
    assert (draws_a_progress_bar(), are_progress_bars_disabled()) == bars_before
