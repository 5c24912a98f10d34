"""Importing a user's own model, metric, protocol or quantizer by a name such as `my.module:MyClass`.

Such a name comes only from the user's arguments or config file. It is never read from a stored folder.
"""

import pkgutil
import re
import sys
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from recsmith.core.errors import InputError


def is_import_path(name: object) -> bool:
    """Tell whether a name has the form `my.module:MyClass`."""
    return isinstance(name, str) and re.fullmatch(r"(?!\d)\w+(\.\w+)*:(?!\d)\w+(\.\w+)*", name) is not None


def import_object(path: str) -> Any:
    """Import `my.module:MyClass` from the installed packages or from the working folder."""
    if not is_import_path(path):
        raise InputError(f"{path!r} is not an import path like my.module:MyClass.")
    module = path.partition(":")[0]
    package = module.partition(".")[0]
    # `python -m` looks in the working folder, and an installed command does not.
    if package not in sys.modules and find_spec(package) is None:
        sys.path.append(str(Path.cwd()))
    try:
        return pkgutil.resolve_name(path)
    except (ImportError, AttributeError) as error:
        raise InputError(
            f"{path} cannot be imported: {error}. Its module must be installed, or lie in the working folder."
        ) from error


def format_import_path(kind: type) -> str:
    """Return the name by which `import_object` finds a class."""
    return f"{kind.__module__}:{kind.__qualname__}"
