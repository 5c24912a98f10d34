"""Recommend with what `recsmith export` wrote. This needs onnxruntime and pyarrow, and neither torch nor recsmith.

echo '[["item-1", "item-2"], ["item-7"]]' | python onnx_client.py EXPORT_DIR [BATCH_SIZE]
"""

import json
import os
import sys
from pathlib import Path

import numpy as np
from pyarrow import parquet

K = 10


def main() -> None:
    folder = Path(sys.argv[1])
    batch_size = int(sys.argv[2]) if len(sys.argv) > 2 else 64
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # it is read on import
    import onnxruntime

    session = onnxruntime.InferenceSession(folder / "model.onnx")
    table = parquet.read_table(folder / "items.parquet")
    ids = table["item_id"].to_pylist()
    embeddings = np.stack(table["embedding"].to_numpy())
    row_of = {item: row for row, item in enumerate(ids)}

    histories = [[row_of[item] for item in history if item in row_of] for history in json.load(sys.stdin)]
    lists = []
    for start in range(0, len(histories), batch_size):
        batch = histories[start : start + batch_size]
        width = max(map(len, batch))
        padded = np.array([[-1] * (width - len(history)) + history for history in batch], dtype=np.int64)
        (queries,) = session.run(["query"], {"history": padded})
        for history, scores in zip(batch, queries @ embeddings.T, strict=True):
            scores[history] = -np.inf
            lists.append([ids[row] for row in np.argsort(-scores, kind="stable")[:K]])
    print(json.dumps(lists))


if __name__ == "__main__":
    main()
