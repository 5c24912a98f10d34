"""Measure `serve` on Amazon Beauty with load from this process, and check `export` where there is no torch."""

import argparse
import asyncio
import itertools
import json
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import psutil
from harness import (
    RECSMITH,
    ROOT,
    RUNS,
    Verdicts,
    call_in_subprocess,
    find_items,
    find_log,
    measure_recsmith,
    print_table,
)

import recsmith

DATA = "amazon14-beauty"
FOLDER = RUNS / "serving"
SERVED = ("sasrec-content", "slmrec", "hybrid", "generator")
EXPORTED = ("sasrec-content", "slmrec")
USERS = 1_000
CLIENTS = 32
MANY_REQUESTS = 100_000
ROUNDING = 1e-5
"""Two float32 scores this close may come in either order."""


def train(split: recsmith.Split) -> None:
    """Train each model briefly. Its size is the default one, and a request's cost does not depend on its accuracy."""
    if (FOLDER / SERVED[-1]).exists():
        return
    brief = {"max_epochs": 1, "validation_users": 2_000}
    base = recsmith.SASRecContent(**brief).fit(split, "full", workspace=FOLDER / "work")
    teacher = recsmith.Teacher(layers=2, time_budget=20, validation_users=300).fit(split, "full", base=base)
    models = [
        base,
        recsmith.SLMRec(time_budget=20, validation_users=300).fit(split, "full", base=teacher),
        recsmith.Hybrid(validation_users=2_000).fit(split, "full", base=base),
        recsmith.Generator(**brief).fit(split, "full", base=base),
    ]
    for model in models:
        model.save(FOLDER / model.kind, overwrite=True)


@dataclass
class Load:
    """What some clients saw."""

    latencies: list[float] = field(default_factory=list)
    failures: int = 0
    models: set[str] = field(default_factory=set)
    seconds: float = 0.0

    @property
    def rate(self) -> float:
        """Requests a second."""
        return len(self.latencies) / self.seconds


def send_load(port: int, histories: Sequence[list[str]], requests: int, clients: int) -> Load:
    """Send requests from clients that each keep one connection, and wait for each answer before the next."""
    head = "POST /recommend HTTP/1.1\r\nhost: localhost\r\ncontent-type: application/json\r\ncontent-length: {}\r\n\r\n"
    bodies = [json.dumps({"history": history}) for history in histories]
    messages = itertools.islice(
        itertools.cycle([(head.format(len(body)) + body).encode() for body in bodies]), requests
    )
    load = Load()

    async def run_client() -> None:
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        for message in messages:
            started = time.perf_counter()
            writer.write(message)
            headers = await reader.readuntil(b"\r\n\r\n")
            body = await reader.readexactly(int(headers.partition(b"content-length: ")[2].split()[0]))
            load.latencies.append(time.perf_counter() - started)
            if headers.startswith(b"HTTP/1.1 200"):
                load.models.add(json.loads(body)["model"])
            else:
                load.failures += 1
        writer.close()

    async def run_all() -> None:
        await asyncio.gather(*(run_client() for _ in range(clients)))

    started = time.perf_counter()
    asyncio.run(run_all())
    load.seconds = time.perf_counter() - started
    return load


@contextmanager
def serving(folder: Path) -> Iterator[tuple[int, psutil.Process]]:
    """Start a server with one thread, since the clients need the other core. Yield its port and its process."""
    command = [*RECSMITH, "serve", folder, "--port", "0", "--json"]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, text=True, env=os.environ | {"OMP_NUM_THREADS": "1"}
    ) as server:
        try:
            url = json.loads("".join(iter(server.stdout.readline, "}\n")) + "}")["url"]
            yield int(url.rpartition(":")[2]), psutil.Process(server.pid)
        finally:
            server.terminate()


def time_suggest(folder: Path, histories: Sequence[list[str]]) -> float:
    """Return the median seconds of `suggest`, with one thread."""
    model = recsmith.load_model(folder)
    seconds = []
    for history in histories:
        started = time.perf_counter()
        model.suggest(history)
        seconds.append(time.perf_counter() - started)
    return float(np.median(seconds))


def measure_requests(histories: Sequence[list[str]], verdicts: Verdicts) -> None:
    """Time each model alone, behind the server for one client, and for many."""
    os.environ.update(OMP_NUM_THREADS="1", THP_MEM_ALLOC_ENABLE="1")  # `suggest` gets what the server has
    rows = []
    for kind in SERVED:
        direct = 1000 * call_in_subprocess(time_suggest, FOLDER / kind, histories)
        with serving(FOLDER / kind) as (port, _):
            one = send_load(port, histories, USERS, 1)
            many = send_load(port, histories, 2 * USERS, CLIENTS)
        alone, together = (1000 * np.percentile(load.latencies, [50, 99]) for load in (one, many))
        times = [f"{direct:.1f}", "{:.1f} / {:.1f}".format(*alone), "{:.0f} / {:.0f}".format(*together)]
        rows.append([f"`{kind}`", *times, f"{one.rate:,.0f}", f"{many.rate:,.0f}"])
        verdicts.check_at_most(f"{kind}: ms that the server adds", alone[0] - direct, 5)
        verdicts.check_at_most(f"{kind}: failed requests", one.failures + many.failures, 0)
        if kind == "sasrec-content":
            verdicts.check_at_least(f"{kind}: throughput of {CLIENTS} clients over one's", many.rate / one.rate, 3)
    times = ["`suggest`, ms", "1 client: p50 / p99, ms", f"{CLIENTS} clients: p50 / p99, ms"]
    print_table(["Model", *times, "Requests a second, 1 client", f"{CLIENTS} clients"], rows)


def measure_endurance(histories: Sequence[list[str]], verdicts: Verdicts) -> None:
    """Watch the memory over many requests, and then replace the model under load."""
    live = FOLDER / "live"
    shutil.rmtree(live, ignore_errors=True)
    shutil.copytree(FOLDER / "sasrec-content", live)
    with serving(live) as (port, process):
        megabytes = []
        for _ in range(10):
            send_load(port, histories, MANY_REQUESTS // 10, CLIENTS)
            megabytes.append(process.memory_info().rss / 1e6)
        print("Memory after each tenth of the requests, in MB:", *(f"{size:.0f}" for size in megabytes))
        verdicts.check_at_most("memory at the end over that after a tenth", megabytes[-1] / megabytes[0], 1.02)

        replace = "import sys, recsmith; recsmith.load_model(sys.argv[1]).save(sys.argv[2], overwrite=True)"
        with subprocess.Popen([sys.executable, "-c", replace, FOLDER / "generator", live]):
            loads = [send_load(port, histories, USERS, CLIENTS)]
            while len(set().union(*(load.models for load in loads))) < 2 and len(loads) < 100:
                loads.append(send_load(port, histories, USERS, CLIENTS))
    slowest = max(max(load.latencies) for load in loads)
    print(f"During the swap: {USERS * len(loads):,} requests, of which the slowest took {slowest:.2f} s.")
    verdicts.check("two models answered", len(set().union(*(load.models for load in loads))) == 2)
    verdicts.check_at_most("failed requests during the swap", sum(load.failures for load in loads), 0)


def agrees(found: list[str], own: recsmith.Suggestions) -> bool:
    """Tell whether a top ten is the product's, but for the order of scores that only rounding tells apart."""
    scores = dict(zip(own.items, own.scores, strict=True))
    return np.allclose([scores.get(item, -np.inf) for item in found], own.scores[:10], rtol=0, atol=ROUNDING)


def check_exports(histories: Sequence[list[str]], verdicts: Verdicts) -> None:
    """Ask each export for its lists in a new virtual environment, which has neither torch nor recsmith."""
    python = FOLDER / "onnx-environment/bin/python"
    if not python.exists():
        subprocess.run([sys.executable, "-m", "venv", python.parents[1]], check=True)
        packages = ["--constraint", ROOT / "constraints.txt", "onnxruntime", "pyarrow"]
        subprocess.run([python, "-m", "pip", "install", "--quiet", "--no-compile", *packages], check=True)
    # Real histories are short, so some users get those of their neighbours too.
    asked = [
        list(itertools.chain(*histories[user : user + 12])) if user % 10 == 0 else history
        for user, history in enumerate(histories)
    ]
    print(f"Histories have {min(map(len, asked))} to {max(map(len, asked))} events.")
    for kind in EXPORTED:
        exported = measure_recsmith("export", FOLDER / kind, "--out", FOLDER / f"{kind}-onnx", "--overwrite")
        print(f"{kind}: exported in {exported.seconds:.0f} s, {exported.output}")
        model = recsmith.load_model(FOLDER / kind)
        expected = [model.suggest(history, k=20) for history in asked]
        for batch_size in (1, 7, 250):
            command = [python, "-I", ROOT / "examples/onnx_client.py", FOLDER / f"{kind}-onnx", str(batch_size)]
            printed = subprocess.run(command, input=json.dumps(asked), stdout=subprocess.PIPE, text=True, check=True)
            pairs = list(zip(json.loads(printed.stdout), expected, strict=True))
            exactly = sum(found == own.items[:10] for found, own in pairs)
            what = f"{kind}, in batches of {batch_size}: users with the same top ten ({exactly} exactly)"
            verdicts.check_at_least(what, sum(itertools.starmap(agrees, pairs)), USERS)


PARTS = {"requests": measure_requests, "endurance": measure_endurance, "export": check_exports}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", choices=PARTS, nargs="*", default=list(PARTS))
    options = parser.parse_args()

    split = recsmith.load(find_log(DATA), find_items(DATA)).leave_one_out()
    train(split)
    rows = split.test.sample(USERS, 0).queries.histories.tolist()
    histories = [split.catalogue.ids.gather(row).to_list() for row in rows]
    verdicts = Verdicts()
    for part in options.parts:
        PARTS[part](histories, verdicts)
    verdicts.exit()


if __name__ == "__main__":
    main()
