"""Make the API reference from the docstrings. `make docs` writes it to docs/api.md."""

import ast
import inspect
import re
import textwrap
from collections.abc import Iterator
from dataclasses import is_dataclass
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import Any, get_args, get_type_hints

from typing_extensions import is_typeddict

import recsmith

INTRODUCTION = """# API reference

This page is made from the docstrings by `make docs`. It covers every name that `recsmith` exports, which is the whole
public interface. [Python](python.md) and [Extending recsmith](extending.md) are the places to start.

The examples run in the tests, in a folder of generated files. In them, `data` is
`recsmith.load("log.csv", "items.csv", embeddings="vectors.parquet")` and `split` is `data.leave_one_out()`.
"""
SECTION = re.compile(r"^(Args|Attributes|Returns|Yields|Raises|Example):\n", re.MULTILINE)
ENTRY = re.compile(r"^(\*{0,2}\w+): ", re.MULTILINE)


def is_ours(value: object) -> bool:
    return getattr(value, "__module__", "").startswith("recsmith")


def is_built_in_model(value: object) -> bool:
    return isinstance(value, type) and issubclass(value, recsmith.Model) and hasattr(value, "kind")


def parse_docstring(value: object) -> tuple[str, dict[str, str]]:
    """Return the opening text of a docstring, and its sections by heading."""
    summary, *rest = SECTION.split(inspect.cleandoc(value.__doc__ or "") + "\n")
    sections = {heading: textwrap.dedent(body).strip() for heading, body in zip(rest[::2], rest[1::2], strict=True)}
    return summary.strip(), sections


def parse_entries(section: str) -> dict[str, str]:
    _, *rest = ENTRY.split(section)
    return {name: " ".join(text.split()) for name, text in zip(rest[::2], rest[1::2], strict=True)}


def list_methods(kind: type) -> Iterator[tuple[str, Any]]:
    """Yield the documented public methods and properties of a class, less those that an exported base explains."""
    exported = [getattr(recsmith, name) for name in recsmith.__all__]
    explained = {name for base in kind.__mro__[1:] if base in exported for name in dir(base)}
    for owner in filter(is_ours, kind.__mro__):
        for name, member in vars(owner).items():
            function = member.__func__ if isinstance(member, classmethod | staticmethod) else member
            is_method = inspect.isfunction(function) or isinstance(function, property | cached_property)
            is_override = not function.__doc__ and any(hasattr(base, name) for base in owner.__mro__[1:])
            if is_method and not is_override and not name.startswith("_") and name not in explained:
                explained.add(name)
                yield name, function


def format_signature(name: str, value: Any) -> str:
    parameters = [
        each.replace(annotation=inspect.Parameter.empty)
        for each in inspect.signature(value).parameters.values()
        if each.name not in ("self", "cls")
    ]
    return name + str(inspect.Signature(parameters))


def format_docstring(value: object, skip: tuple[str, ...] = ()) -> list[str]:
    summary, sections = parse_docstring(value)
    blocks = [summary]
    for heading, body in sections.items():
        if heading in skip:
            continue
        if heading == "Example":
            blocks.append(f"```pycon\n{body}\n```")
        elif heading in ("Args", "Attributes"):
            entries = [f"- `{name}`: {text}" for name, text in parse_entries(body).items()]
            blocks.append("\n".join(entries) if heading == "Args" else "Attributes:\n\n" + "\n".join(entries))
        else:
            blocks.append(f"{heading}: {' '.join(body.split())}")
    return blocks


def format_code(signature: str) -> str:
    return f"```text\n{textwrap.fill(signature, 110, subsequent_indent='    ', break_on_hyphens=False)}\n```"


def format_function(name: str, function: Any) -> list[str]:
    return [f"### {name}", format_code(format_signature(name, function)), *format_docstring(function)]


def format_class(name: str, kind: type) -> list[str]:
    blocks = [f"### {name}"]
    if is_built_in_model(kind):
        blocks += [
            format_code(format_signature(name, kind).replace(", **settings", "")),
            *format_docstring(kind, ("Args",)),
        ]
    else:
        if "Args" in parse_docstring(kind)[1] and (is_dataclass(kind) or "__init__" in vars(kind)):
            blocks.append(format_code(f"{name}({', '.join(inspect.signature(kind).parameters)})"))
        blocks += format_docstring(kind)
    for member_name, member in list_methods(kind):
        if inspect.isfunction(member):
            blocks += [f"#### `{format_signature(f'{name}.{member_name}', member)}`", *format_docstring(member)]
        else:
            blocks.append(f"`{name}.{member_name}`: {parse_docstring(member)[0]}")
    return blocks


def format_settings(models: dict[str, type]) -> list[str]:
    """Describe each setting once, since most are shared. Where its meaning depends on the model, name the models."""
    meanings: dict[str, dict[str, list[str]]] = {}
    for model_name, model in models.items():
        for name, field in model.settings_type.model_fields.items():
            meanings.setdefault(name, {}).setdefault(field.description, []).append(model_name)
    rows = ["| Setting | Meaning |", "|---|---|"]
    for name, owners in sorted(meanings.items()):
        for text, names in owners.items():
            label = f"`{name}`" if len(owners) == 1 else f"`{name}` of {', '.join(names)}"
            rows.append(f"| {label} | {text} |")
    introduction = "Each signature above gives that model's defaults. `device` is `auto`, `cpu`, `cuda` or `cuda:N`."
    return ["### Settings of the models", introduction, "\n".join(rows)]


def find_result_types(hint: Any, found: dict[str, type]) -> None:
    """Add every TypedDict that a type refers to."""
    if is_typeddict(hint) and hint.__name__ not in found:
        found[hint.__name__] = hint
        for each in get_type_hints(hint).values():
            find_result_types(each, found)
    for each in get_args(hint):
        find_result_types(each, found)


def read_key_docstrings(kind: type) -> dict[str, str]:
    """Return the string that follows each key in the source of a TypedDict and of its bases."""
    notes: dict[str, str] = {}
    for base in filter(is_typeddict, getattr(kind, "__orig_bases__", ())):
        notes |= read_key_docstrings(base)
    module = ast.parse(inspect.getsource(inspect.getmodule(kind)))
    classes = [node for node in module.body if isinstance(node, ast.ClassDef) and node.name == kind.__name__]
    for key, note in pairwise(classes[0].body if classes else []):
        if isinstance(key, ast.AnnAssign) and isinstance(note, ast.Expr):
            notes[key.target.id] = " ".join(note.value.value.split())
    return notes


def format_result_type(name: str, kind: type) -> list[str]:
    notes = read_key_docstrings(kind)
    entries = []
    for key, hint in get_type_hints(kind).items():
        written = re.sub(r"(\w+\.)+", "", hint.__name__ if isinstance(hint, type) else str(hint))
        absent = "" if key in kind.__required_keys__ else ", may be absent"
        entries.append(f"- `{key}` (`{written}`{absent})" + (f": {notes[key]}" if key in notes else ""))
    return [f"### {name}", *format_docstring(kind), "\n".join(entries)]


def make_reference() -> str:
    exported = {name: getattr(recsmith, name) for name in sorted(recsmith.__all__)}
    functions = {name: value for name, value in exported.items() if inspect.isfunction(value)}
    models = {name: value for name, value in exported.items() if is_built_in_model(value)}
    results: dict[str, type] = {}
    for value in exported.values():
        find_result_types(value, results)
    classes = {name: value for name, value in exported.items() if name not in {*functions, *models, *results}}

    groups = {
        "Functions": (functions, format_function),
        "Models": (models, format_class),
        "Classes": (classes, format_class),
        "Results": (dict(sorted(results.items())), format_result_type),
    }
    contents = []
    blocks = []
    for heading, (members, format_member) in groups.items():
        contents.append(
            f"- **{heading}:** " + ", ".join(f"[{name}](#{name.lower()})" for name in members if name in exported)
        )
        blocks.append(f"## {heading}")
        for name, member in members.items():
            blocks += format_member(name, member)
        if members is models:
            blocks += format_settings(models)
    return "\n\n".join([INTRODUCTION.strip(), "\n".join(contents), *blocks]) + "\n"


if __name__ == "__main__":
    Path(__file__).with_name("api.md").write_text(make_reference(), encoding="utf-8")
