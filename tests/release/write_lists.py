"""`python -m tests.release.write_lists` writes the lists of the installed version."""

import json
import tempfile
from pathlib import Path

import recsmith
from tests.release import interface, outputs


def _one_entry_a_line(entries):
    lines = [f" {json.dumps(name)}: {json.dumps(entry)}" for name, entry in entries.items()]
    return "{\n" + ",\n".join(lines) + "\n}\n"


def main():
    folder = Path(__file__).parent / "lists" / recsmith.__version__
    if folder.exists():
        raise SystemExit(f"{folder} exists, and a released list never changes. Raise the version first.")
    models = interface.stored_models()
    with tempfile.TemporaryDirectory() as scratch:
        texts = {
            "python": _one_entry_a_line(interface.python_list(interface.instances(models))),
            "settings": _one_entry_a_line(interface.settings_list(models, Path(scratch))),
            "commands": _one_entry_a_line(interface.command_list()),
            "json": json.dumps(outputs.json_list(Path(scratch)), indent=1) + "\n",
        }
    folder.mkdir(parents=True)
    for name, text in texts.items():
        (folder / f"{name}.json").write_text(text)


if __name__ == "__main__":
    main()
