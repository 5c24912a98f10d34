"""Importing a library that comes with one of the package's extras."""

from importlib import import_module
from types import ModuleType

from recsmith.core.errors import UnavailableError


def import_extra(name: str, extra: str) -> ModuleType:
    """Import a module, or say which extra brings it."""
    try:
        return import_module(name)
    except ImportError as error:
        raise UnavailableError(
            f"{error.name or name} is not installed. Install it with: pip install 'recsmith[{extra}]'"
        ) from error
