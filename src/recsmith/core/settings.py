"""The base of every group of settings: frozen, typed, and strict about unknown keys."""

from collections.abc import Mapping
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, ValidationError

from recsmith.core.errors import InputError, unknown_name


class Settings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True)

    @classmethod
    def checked(cls, values: Mapping[str, Any], owner: str) -> Self:
        """Build the settings, or explain the first fault in terms of `owner`."""
        try:
            return cls.model_validate(dict(values))
        except ValidationError as error:
            fault = error.errors()[0]
            key = ".".join(map(str, fault["loc"]))
            reason = fault["msg"].removeprefix("Value error, ")
            if fault["type"] == "extra_forbidden":
                raise unknown_name(f"{owner} setting", key, cls.model_fields) from None
            place = f"{key} = {fault['input']!r}: " if key else ""
            raise InputError(f"{owner}: {place}{reason}.") from None
