"""Time one training epoch of RecTools' SASRec on the training events of a log. It runs in RecTools' own environment."""

import json
import sys
import time
from contextlib import redirect_stdout

import pandas as pd
import rectools
from rectools.dataset import Dataset
from rectools.models import SASRecModel


def read_training_events(log: str) -> Dataset:
    """Read a log whose rows are in time order, and leave out each user's last two events."""
    events = pd.read_csv(log, dtype=str)
    events = events.assign(datetime=pd.to_datetime(events.index, unit="s"), weight=1)
    later_events = events.groupby("user_id").cumcount(ascending=False)
    return Dataset.construct(events[later_events >= 2])


def main() -> None:
    dataset = read_training_events(sys.argv[1])
    model = SASRecModel(
        n_factors=64,
        n_blocks=1,
        n_heads=1,
        session_max_len=50,
        loss="sampled_softmax",
        n_negatives=256,
        batch_size=128,
        epochs=1,
    )
    with redirect_stdout(sys.stderr):
        started = time.perf_counter()
        model.fit(dataset)
    print(json.dumps({"seconds": time.perf_counter() - started, "version": rectools.__version__}))


if __name__ == "__main__":
    main()
