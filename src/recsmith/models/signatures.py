"""Shows a model's settings in `help()` and `inspect.signature()`, although its constructor takes `**settings`."""

import inspect
import textwrap
from inspect import Parameter, Signature

from recsmith.core.settings import Settings

_WRAPPER = textwrap.TextWrapper(110, initial_indent=" " * 4, subsequent_indent=" " * 8, break_on_hyphens=False)
_DEVICE = "Where to train and score: `auto`, `cpu`, `cuda` or `cuda:N`."
_EXAMPLE = "\n\nExample:"


def make_signature(settings_type: type[Settings]) -> Signature:
    """Return a constructor's signature that names each setting, with its type and its default."""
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
