"""A model's settings: combining those of its parts, adapting their defaults to the data, and showing them in `help`.

Each part declares a small group of settings. `combine_settings` joins the groups into one flat class, which is what
users pass as keywords and what is stored. `select` hands each part its own group back.
"""

import inspect
import math
import textwrap
from collections.abc import Mapping, Sequence
from inspect import Parameter, Signature
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, TypeVar, cast

from pydantic import Field, create_model, model_validator

from recsmith.core.arrays import Ragged
from recsmith.core.errors import format_values
from recsmith.core.settings import Settings
from recsmith.training.settings import Seed

_SHORT_HISTORY = 10
_DROPOUTS = ("input_dropout", "dropout", "output_dropout")
_LARGEST_DROPOUT_CUT = 0.55
_LENGTH_FOR_ANOTHER_LAYER = 0.3
"""On the scale of `_measure_length`: about twenty events."""
_WRAPPER = textwrap.TextWrapper(110, initial_indent=" " * 4, subsequent_indent=" " * 8, break_on_hyphens=False)
_DEVICE = "Where to train and score: `auto`, `cpu`, `cuda` or `cuda:N`."
_EXAMPLE = "\n\nExample:"

GroupT = TypeVar("GroupT", bound=Settings)


class ModelSettings(Settings):
    """All the settings of one model. A model without parts subclasses this, and adds its own fields."""

    groups: ClassVar[tuple[type[Settings], ...]] = ()
    """The groups that this class was combined from, if any."""

    seed: Seed = 0

    def select(self, group: type[GroupT]) -> GroupT:
        """Pick out one part's settings.

        Args:
            group: The class of the part's settings.

        Returns:
            An instance of that class, with this model's values.
        """
        values = {name: getattr(self, name) for name in group.model_fields}
        return cast(GroupT, group.model_construct(**values))

    @model_validator(mode="before")
    @classmethod
    def _check_each_group(cls, given: object) -> object:
        """Let each group's own validators check and convert its values."""
        if not isinstance(given, dict):
            return given
        checked = dict(given)
        values = dict(cls.model_construct()) | given
        for group in cls.groups:
            own = group.model_validate({name: values[name] for name in group.model_fields if name in values})
            checked |= {name: value for name, value in own if name in given}
        return checked

    if TYPE_CHECKING:  # the fields of a combined class exist only at run time

        def __getattr__(self, name: str) -> Any: ...


def combine_settings(
    owner: type, groups: Sequence[type[Settings]], defaults: Mapping[str, object]
) -> type[ModelSettings]:
    """Make the settings class of the model `owner`, with the fields of all the groups.

    Where two groups have the same field, the later one's default holds, and so do the limits of both. `defaults`
    replaces the default of any field.
    """
    fields = {name: field for group in groups for name, field in group.model_fields.items()}
    unknown = sorted(defaults.keys() - fields.keys())
    if unknown:
        raise TypeError(
            f"{owner.__name__} gives a default to {format_values(unknown)}, which none of its parts declares."
        )
    definitions = {}
    for name, field in fields.items():
        annotation = Annotated[field.annotation, *field.metadata, Field(description=field.description)]  # type: ignore[name-defined]
        definitions[name] = (annotation, defaults.get(name, field.get_default(call_default_factory=True)))
    combined: type[ModelSettings] = create_model(  # type: ignore[call-overload]
        f"{owner.__name__}Settings", __base__=ModelSettings, __module__=owner.__module__, **definitions
    )
    combined.__qualname__ = f"{owner.__qualname__}.settings_type"  # where `copy` and `multiprocessing` will find it
    combined.groups = tuple(groups)
    return combined


def adapt_defaults(settings_type: type[ModelSettings], histories: Ragged) -> dict[str, float]:
    """Return the defaults that suit these histories. The declared ones are for short histories.

    Long histories get less dropout and, if the model has a setting called `layers`, one more layer.
    """
    fields = settings_type.model_fields
    length = _measure_length(histories)
    adapted = {name: round(fields[name].default * (1 - _LARGEST_DROPOUT_CUT * length), 2) for name in _DROPOUTS}
    if "layers" in fields and length > _LENGTH_FOR_ANOTHER_LAYER:
        adapted["layers"] = fields["layers"].default + 1
    return adapted


def _measure_length(histories: Ragged) -> float:
    """Return 0 where the mean history has ten events or fewer, rising to 1 at a hundred."""
    mean_length = histories.lengths[histories.lengths > 0].mean()
    return min(max(math.log10(mean_length / _SHORT_HISTORY), 0.0), 1.0)


def make_signature(settings_type: type[Settings]) -> Signature:
    """Return a signature that names each setting and its default, for a constructor that takes `**settings`."""
    parameters = [Parameter("device", Parameter.KEYWORD_ONLY, default="auto", annotation=str)]
    for name, field in settings_type.model_fields.items():
        default = Parameter.empty if field.is_required() else field.get_default(call_default_factory=True)
        parameters.append(Parameter(name, Parameter.KEYWORD_ONLY, default=default, annotation=field.annotation))
    return Signature([*parameters, Parameter("settings", Parameter.VAR_KEYWORD)])


def add_settings_to_docstring(docstring: str, settings_type: type[Settings]) -> str:
    """Return the docstring with an `Args:` section that describes each setting, before its example."""
    entries = [f"device: {_DEVICE} Default: 'auto'."]
    for name, field in settings_type.model_fields.items():
        default = "Required." if field.is_required() else f"Default: {field.get_default(call_default_factory=True)!r}."
        entries.append(f"{name}: {field.description or ''} {default}")
    lines = [_WRAPPER.fill(entry) for entry in entries]
    summary, heading, example = inspect.cleandoc(docstring).partition(_EXAMPLE)
    return summary + "\n\nArgs:\n" + "\n".join(lines) + heading + example
