"""Messages are written for Python callers. Here their arguments become the flags of the command that is running.

One reader serves many commands, and they do not all have its flags. Advice to use a flag that the running command
lacks is left out, or gives way to a fix that needs no flag.
"""

import re
import shlex
from collections.abc import Mapping
from contextvars import ContextVar
from typing import Any, TypeAlias

from typer.core import TyperCommand

Offered: TypeAlias = Mapping[str, str]
"""How a command spells each flag that a message may name. A positional argument is spelled as in its usage line."""

_ARGUMENT = re.compile(r"`(?:(?:reading|scaling)\()?([a-z_]+)=([^`]*?)`")
_ONE_ARGUMENT = r"`(?:(?:reading|scaling)\()?[a-z_]+=[^`]*?`"
_ALTERNATIVES = re.compile(rf"{_ONE_ARGUMENT}(?:(?:,|,? or) {_ONE_ARGUMENT})+")
_OUTSIDE_BACKTICKS = r"(?=[^`]*(?:`[^`]*`[^`]*)*$)"
_SENTENCE_BREAK = re.compile(rf"(?<=[.?]) (?=[A-Z`]){_OUTSIDE_BACKTICKS}")
_CLAUSE_BREAK = re.compile(rf"(, or |; ){_OUTSIDE_BACKTICKS}")
_FUNCTION = re.compile(r"`([a-z_]+)\(\)`")
_COMMANDS = {
    "append_sids": "sid append",
    "build_sids": "sid build",
    "compare": "compare",
    "embed": "embed",
    "export_sids": "sid export",
    "fit": "fit",
    "inspect_sids": "sid inspect",
    "load": "data",
    "run": "run",
    "score": "score",
    "serve": "serve",
}
_OTHER_SPELLINGS = {
    "data": {"--out": "--export"},
    "run": {"--levels": "--set levels="},
}
_FIXES_WITHOUT_A_FLAG = {
    "user_column": "Call the column of users user_id.",
    "item_column": "Call the column of items item_id.",
    "time_column": "If there are times, call their column timestamp.",
    "text_columns": "Call the column of text title.",
    "date_order": "Write the dates as year-month-day.",
    "format": "Give the file a header that names user_id and item_id.",
}

_OFFERED: ContextVar[Offered | None] = ContextVar("offered", default=None)


class AdvisingCommand(TyperCommand):
    """A command that has messages worded for its own flags."""

    def invoke(self, ctx: Any) -> Any:
        _OFFERED.set(list_offered(self))  # not reset, since an error is printed after the command has ended
        return super().invoke(ctx)


def list_offered(command: TyperCommand) -> Offered:
    """List the flags and the positional arguments of a command."""
    offered = {}
    for parameter in command.params:
        for spelling in (*parameter.opts, *parameter.secondary_opts):
            if spelling.startswith("--"):
                offered[spelling] = spelling
            else:
                offered["--" + spelling.replace("_", "-")] = parameter.metavar or spelling.upper()
    return offered | _OTHER_SPELLINGS.get(command.name or "", {})


def name_flags(message: str, offered: Offered | None = None) -> str:
    """Rewrite a message for a command, by default the running one: `split='time'` becomes --split time."""
    flags = _OFFERED.get() if offered is None else offered
    if flags is not None and _find_lacking(message, flags):
        message = _drop_lacking(message, flags)
    return _FUNCTION.sub(_format_command, _ARGUMENT.sub(lambda match: _format_flag(match, flags), message))


def _name_flag(argument: re.Match[str]) -> str:
    prefix = "--no-" if argument[2].strip("()") == "False" else "--"
    return prefix + argument[1].replace("_", "-")


def _find_lacking(text: str, offered: Offered) -> list[str]:
    return [argument[1] for argument in _ARGUMENT.finditer(text) if _name_flag(argument) not in offered]


def _drop_lacking(message: str, offered: Offered) -> str:
    """Leave out the advice that needs a flag which is not offered. The first clause is the cause, and stays."""
    message = _ALTERNATIVES.sub(lambda match: _narrow_alternatives(match[0], offered), message)
    cause, *advice = _SENTENCE_BREAK.split(message)
    sentences = [_drop_clauses(cause, offered, keep_first=True)]
    sentences += [_drop_clauses(sentence, offered, keep_first=False) for sentence in advice]
    fixes = [_FIXES_WITHOUT_A_FLAG[name] for name in _find_lacking(message, offered) if name in _FIXES_WITHOUT_A_FLAG]
    return " ".join(sentence for sentence in dict.fromkeys([*sentences, *fixes]) if sentence)


def _narrow_alternatives(text: str, offered: Offered) -> str:
    kept = [argument[0] for argument in _ARGUMENT.finditer(text) if _name_flag(argument) in offered]
    return " or ".join(kept) if kept and _find_lacking(text, offered) else text


def _drop_clauses(sentence: str, offered: Offered, *, keep_first: bool) -> str:
    if not _find_lacking(sentence, offered):
        return sentence
    first, *rest = _CLAUSE_BREAK.split(sentence.removesuffix("."))
    others = zip(rest[::2], rest[1::2], strict=True)
    kept = [(joint, clause) for joint, clause in others if not _find_lacking(clause, offered)]
    if not keep_first and _find_lacking(first, offered):
        if not kept:
            return ""
        _, first = kept.pop(0)
        first = first[0].upper() + first[1:]
    return first + "".join(joint + clause for joint, clause in kept) + "."


def _format_flag(argument: re.Match[str], offered: Offered | None) -> str:
    flag = _name_flag(argument)
    if offered is not None:
        flag = offered.get(flag, argument[1].replace("_", " "))
    value = argument[2].strip("()[]")
    if value in ("", "True", "False"):
        return flag
    if value.startswith("{"):
        value = shlex.quote(value[2:-2].replace("': '", "="))
    elif not (value.startswith("'") and " " in value and ", " not in value):  # a shell needs those quotes too
        value = value.replace("'", "").replace(", ", ",")
    return flag + value if flag.endswith("=") else f"{flag} {value}"


def _format_command(match: re.Match[str]) -> str:
    if match[1] not in _COMMANDS:
        return match[0]
    return f"`recsmith {_COMMANDS[match[1]]}`"
