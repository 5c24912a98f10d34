"""Running a job at some scale, and keeping all that its caller can see."""

import logging
from dataclasses import dataclass
from logging.handlers import BufferingHandler

import recsmith
from recsmith.core.progress import logger

FORMS = ["frame", "jsonl", "parquet", "folder"]


@dataclass
class Outcome:
    result: object = None
    refusal: str | None = None
    warnings: tuple[str, ...] = ()


def observe(work, **scale):
    """Call `work()` within `scaling(**scale)`."""
    outcome = Outcome()
    handler = BufferingHandler(capacity=1000)
    handler.setLevel(logging.WARNING)
    logger.addHandler(handler)
    try:
        with recsmith.scaling(**scale):
            outcome.result = work()
    except recsmith.InputError as error:
        outcome.refusal = str(error)
    finally:
        logger.removeHandler(handler)
    outcome.warnings = tuple(record.getMessage() for record in handler.buffer)
    return outcome


def write_in_form(frame, form, path):
    """Return a frame as it is, or write it as one file or as a folder of text and Parquet shards."""
    if form == "frame":
        return frame
    if form == "folder":
        path.mkdir()
        for number, shard in enumerate(frame.iter_slices(frame.height // 3 + 1)):
            write_in_form(shard, ["jsonl", "parquet"][number % 2], path / str(number))
        return path
    path = path.with_suffix(f".{form}")
    writers = {"jsonl": frame.write_ndjson, "parquet": frame.write_parquet}
    writers[form](path)
    return path
