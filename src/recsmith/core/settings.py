"""The base of every group of settings: frozen, typed, and strict about unknown keys."""

from collections.abc import Mapping
from typing import Any, Literal, Self, TypeAlias

from pydantic import BaseModel, ConfigDict, ValidationError

from recsmith.core.errors import InputError, unknown_name

Precision: TypeAlias = Literal["auto", "fp32", "bf16"]


class Settings(BaseModel):
    """A group of settings. Declare each as a pydantic field, with a default and a description.

    Example:
        >>> from pydantic import Field
        >>> class DecaySettings(recsmith.Settings):
        ...     half_life: float = Field(default=7.0, gt=0, description="In days.")
        >>> DecaySettings.checked({"half_life": "3"}, "trending")
        DecaySettings(half_life=3.0)
    """

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True)

    @classmethod
    def checked(cls, values: Mapping[str, Any], owner: str) -> Self:
        """Build the settings from what a user gave.

        Args:
            values: The settings by name. Text is converted to the field's type.
            owner: What the settings belong to, for the message.

        Returns:
            The settings, with defaults for those that were not given.

        Raises:
            InputError: For the first unknown name or unusable value.
        """
        try:
            return cls.model_validate(dict(values))
        except ValidationError as error:
            fault = error.errors()[0]
            key = ".".join(map(str, fault["loc"]))
            if fault["type"] == "extra_forbidden":
                raise unknown_name(f"{owner} setting", key, cls.model_fields) from None
            reason = fault["msg"].removeprefix("Value error, ")
            culprit = f"{key} = {fault['input']!r}: " if key else ""
            raise InputError(f"{owner}: {culprit}{reason}.") from None
