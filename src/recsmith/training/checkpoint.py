"""The state of an unfinished training, in one file."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from safetensors import safe_open
from safetensors.torch import save_file
from torch import Tensor

from recsmith.io.atomic import replacing
from recsmith.io.manifest import reading_stored


def checkpoint_path(workspace: Path, key: str) -> Path:
    """The key covers the data and the settings, so no training can resume from another's file."""
    return workspace / f"checkpoint-{key}.safetensors"


def save_checkpoint(path: Path, tensors: Mapping[str, Tensor], progress: Mapping[str, Any]) -> None:
    with replacing(path) as draft:
        plain = {name: value.detach().cpu().contiguous() for name, value in tensors.items()}
        save_file(plain, draft, {"progress": json.dumps(progress)})


def restore_checkpoint(path: Path, tensors: Mapping[str, Tensor]) -> dict[str, Any] | None:
    """Fill `tensors` from the file and return its progress, or None if there is nothing to resume."""
    if not path.exists():
        return None
    with reading_stored(path), safe_open(path, "pt") as file:
        for name, value in tensors.items():
            value.data.copy_(file.get_tensor(name))
        return json.loads(file.metadata()["progress"])
