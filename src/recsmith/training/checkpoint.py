"""The state of an unfinished training, in one file."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from safetensors import safe_open
from safetensors.torch import save_file
from torch import Tensor

from recsmith.core.progress import log
from recsmith.storage.atomic import replacing
from recsmith.storage.manifest import reading_stored


@dataclass(frozen=True)
class Checkpoint:
    path: Path
    key: str
    """Identifies the data and the settings. A file with another key is of another training."""

    def save(self, tensors: Mapping[str, Tensor], progress: Mapping[str, Any]) -> None:
        with replacing(self.path) as draft:
            plain = {name: value.detach().cpu().contiguous() for name, value in tensors.items()}
            save_file(plain, draft, {"key": self.key, "progress": json.dumps(progress)})

    def restore(self, tensors: Mapping[str, Tensor]) -> dict[str, Any] | None:
        """Fill `tensors` from the file and return its progress, or None if there is nothing to resume."""
        if not self.path.exists():
            return None
        with reading_stored(self.path), safe_open(self.path, "pt") as file:
            if file.metadata()["key"] != self.key:
                log.info("%s is of other data or settings; training starts afresh.", self.path)
                return None
            for name, value in tensors.items():
                value.data.copy_(file.get_tensor(name))
            return json.loads(file.metadata()["progress"])
