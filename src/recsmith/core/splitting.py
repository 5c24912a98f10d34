"""How a log is to be split, and the moments at which a split by time cuts it."""

import math
import re
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from itertools import pairwise
from typing import Any, Literal, Self

import numpy as np
from pydantic import field_validator, model_validator

from recsmith.core.arrays import Ints
from recsmith.core.errors import InputError
from recsmith.core.settings import Settings

_TIME_CUTOFFS = ("0.8", "0.9")
_STAGE_CUTOFFS = tuple(str(end / 11) for end in (4, 7, 10))
_STAGE_WINDOW = str(1 / 11)
"""FORGE's periods of 4, 3 and 3 days, and one more to test the last on."""
_SECONDS_IN = {"s": 1, "m": 60, "h": 3_600, "d": 86_400, "w": 604_800}
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_EARLIEST_SECOND = 10**8
"""1973. Times are taken to be in the unit that puts them between this and a thousand times later."""


@dataclass(frozen=True)
class Cut:
    """Training ends where validation begins. Each window holds its first moment, and not its last."""

    name: str
    validation: int
    test: int
    end: int


class Splitting(Settings):
    split: Literal["leave-one-out", "time", "stages", "given"] = "leave-one-out"
    cutoffs: tuple[str, ...] = ()
    """Where validation and test begin, or where each stage ends."""
    window: str | None = None
    """Of a stage's validation and of its test."""

    @field_validator("cutoffs", mode="before")
    @classmethod
    def _spelled(cls, values: Any) -> Any:
        values = values.split(",") if isinstance(values, str) else values
        return (
            [each.isoformat() if isinstance(each, date) else each for each in values]
            if isinstance(values, list | tuple)
            else values
        )

    @model_validator(mode="after")
    def _fit_the_split(self) -> Self:
        if self.cutoffs and self.split in ("leave-one-out", "given"):
            raise ValueError("cutoffs go with --split time or --split stages")
        if self.window and self.split != "stages":
            raise ValueError("window goes with --split stages")
        if self.split == "time" and len(self.cutoffs) not in (0, 2):
            raise ValueError("a time split takes two cutoffs: where validation begins, and where test does")
        return self

    def cuts(self, times: Ints) -> list[Cut]:
        clock = _Clock(np.sort(times))
        spelled = self.cutoffs or (_TIME_CUTOFFS if self.split == "time" else _STAGE_CUTOFFS)
        moments = [clock.moment(each.strip()) for each in spelled]
        if any(first >= second for first, second in pairwise(moments)):
            raise InputError(
                f"The cutoffs {', '.join(spelled)} must each fall after the one before, and events with equal times "
                "are never parted. Give others with --cutoffs."
            )
        if self.split == "time":
            return [Cut("time", moments[0], moments[1], clock.end)]
        window = (self.window or _STAGE_WINDOW).strip()
        return [
            Cut(f"S{number}", clock.shifted(moment, window, -1), moment, clock.shifted(moment, window, 1))
            for number, moment in enumerate(moments, 1)
        ]


def _share(text: str) -> float | None:
    if not re.fullmatch(r"0?\.[0-9]+(e-[0-9]+)?|[0-9]{1,2}(\.[0-9]+)?\s*%", text):
        return None
    return float(text[:-1]) / 100 if text.endswith("%") else float(text)


@dataclass(frozen=True, eq=False)
class _Clock:
    times: Ints
    """Ascending."""

    @property
    def end(self) -> int:
        return int(self.times[-1]) + 1

    @property
    def _ticks_a_second(self) -> int:
        middle = int(self.times[len(self.times) // 2])
        if middle < _EARLIEST_SECOND:
            raise InputError("This log's times are not counted from 1970. Cut it by shares of events, such as 0.8.")
        return 1000 ** int(math.log(middle / _EARLIEST_SECOND, 1000))

    def _at(self, place: float) -> int:
        return self.end if round(place) >= len(self.times) else int(self.times[max(0, round(place))])

    def moment(self, text: str) -> int:
        if (share := _share(text)) is not None:
            return self._at(share * len(self.times))
        if re.fullmatch(r"-?[0-9]{1,19}", text):
            moment = int(text)
        else:
            try:
                when = datetime.fromisoformat(text)
            except ValueError:
                raise InputError(
                    f"The cutoff {text!r} is not a share of the events (0.8), a date (2024-03-31, 2024-03-31T14:00Z) "
                    "or a time as the log writes it."
                ) from None
            since = (when if when.tzinfo else when.replace(tzinfo=UTC)) - _EPOCH
            moment = -(-(since // timedelta(microseconds=1)) * self._ticks_a_second // 10**6)
        if not self.times[0] < moment < self.end:
            raise InputError(f"The cutoff {text} has no events {'before' if moment < self.end else 'after'} it.")
        return moment

    def shifted(self, moment: int, window: str, direction: int) -> int:
        if (share := _share(window)) is not None:
            return self._at(int(np.searchsorted(self.times, moment)) + direction * share * len(self.times))
        if not (match := re.fullmatch(r"([0-9]{1,9})\s*([smhdw])", window)):
            raise InputError(f"The window {window!r} is not a share of the events (0.1) or a time (12h, 1d, 2w).")
        later = moment + direction * int(match[1]) * _SECONDS_IN[match[2]] * self._ticks_a_second
        return min(max(later, int(self.times[0])), self.end)
