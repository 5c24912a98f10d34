"""Messages are written for Python callers. Here their arguments become flags, and their functions commands."""

import re

_ARGUMENT = re.compile(r"`(?:(?:reading|scaling)\()?([a-z_]+)=([^`]*?)`")
_FUNCTION = re.compile(r"`([a-z_]+)\(\)`")
_COMMANDS = {
    "append_sids": "sid append",
    "build_sids": "sid build",
    "compare": "compare",
    "embed": "embed",
    "export_sids": "sid export",
    "inspect_sids": "sid inspect",
    "load": "data",
    "run": "run",
    "score": "score",
}


def name_flags(message: str) -> str:
    """Rewrite a message for the command line: `split='time'` becomes --split time."""
    return _FUNCTION.sub(_format_command, _ARGUMENT.sub(_format_flag, message))


def _format_flag(match: re.Match[str]) -> str:
    name = match[1].replace("_", "-")
    value = match[2].strip("()[]")
    if value in ("", "True"):
        return f"--{name}"
    if value == "False":
        return f"--no-{name}"
    if value.startswith("'") and " " in value and ", " not in value:
        return f"--{name} {value}"  # a shell needs the quotes too
    return f"--{name} " + value.replace("'", "").replace(", ", ",")


def _format_command(match: re.Match[str]) -> str:
    if match[1] not in _COMMANDS:
        return match[0]
    return f"`recsmith {_COMMANDS[match[1]]}`"
