"""One run: train and judge each planned model, saving every row as it finishes."""

import gc
import time
from collections.abc import Mapping
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from recsmith.core.dataset import Dataset
from recsmith.core.errors import InputError
from recsmith.core.progress import duration, logger
from recsmith.core.split import Split
from recsmith.data.audit import audited
from recsmith.evaluation.comparison import against_the_best
from recsmith.evaluation.evaluator import Evaluator
from recsmith.evaluation.protocols import protocol_named
from recsmith.evaluation.run_folder import REPORT, RunFolder
from recsmith.experiment.command_line import command_for
from recsmith.experiment.config import RunConfig
from recsmith.experiment.costs import PeakMemory, environment, request_latency
from recsmith.experiment.plan import Plan, Stage, make_plan
from recsmith.experiment.records import Recorder
from recsmith.experiment.samples import samples
from recsmith.experiment.warm_start import WarmStart, convergence
from recsmith.io.atomic import write_text
from recsmith.io.folders import MODEL
from recsmith.io.manifest import reading_stored, with_format
from recsmith.models.base import Model
from recsmith.models.registry import load_model
from recsmith.parallel.process_group import current_group
from recsmith.report.html import as_html
from recsmith.report.model_pages import run_page
from recsmith.training.checkpoint import checkpoint_path
from recsmith.training.settings import ModelSettings

_SECONDS_BETWEEN_REPORTS = 30
_CHOICE = "Choose another --out, or pass --overwrite to replace"


class Run:
    """Whatever the folder already holds of the same run is used again. Models continue from the `earlier` run's."""

    def __init__(
        self,
        dataset: Dataset,
        split: Split,
        config: RunConfig,
        seed: int,
        folder: RunFolder,
        workspace: Path,
        earlier: "Run | None",
    ) -> None:
        self._folder = folder
        self._workspace = workspace
        self._settings = config.run
        run = config.run
        self._split = split
        self._earlier = earlier
        self._warm = None if run.warm_start is None else WarmStart.at(run.warm_start, run.device)
        if self._warm is not None and self._warm.folder.path.resolve() == folder.path.resolve():
            raise InputError(f"{folder.path} is the run to start from. Choose another --out.")
        self._reported = time.monotonic()
        self._plan: Plan = make_plan(config, split, seed, earlier._plan if earlier else None, self._warm)
        self._holdout = self._split.test.sample(run.test_users, run.negatives_seed)
        self._recorder = Recorder(dataset.fingerprint, split, self._holdout)
        self._evaluators = {
            name: Evaluator(
                self._split.catalogue,
                self._holdout,
                protocol_named(name, run.keep_seen),
                run.negatives_seed,
                current_group(),
            )
            for name in run.protocols
        }
        self._document: dict[str, Any] = {
            "data": audited(dataset, split.name),
            "command": command_for(config, dataset, seed),
            "identity": {
                "data": dataset.fingerprint,
                "split": self._split.fingerprint,
                "seed": seed,
                "negatives_seed": run.negatives_seed,
                "keep_seen": run.keep_seen,
                "test_users": len(self._holdout),
            },
            "config": config.model_dump(mode="json"),
            "environment": environment(),
            "skipped": self._plan.skipped,
            "results": [],
        }

    def complete(self, overwrite: bool) -> dict[str, Any]:
        """Returns `results.json`'s content, with the rows that this run asked for."""
        with self._folder.claimed() if current_group().is_main_process else nullcontext():
            self._document = current_group().on_main_process(lambda: self._take_over(overwrite))
            self._announce()
            for stage in self._plan.stages.values():
                self._finish(stage)
                gc.collect()
            self._write_report()
        rows = {(row["model"], row["protocol"]): row for row in self._document["results"]}
        asked = [rows[name, protocol] for name in self._plan.reported for protocol in self._evaluators]
        return with_format("run", self._document | {"results": asked, "folder": str(self._folder.path)})

    def _take_over(self, overwrite: bool) -> dict[str, Any]:
        folder = self._folder
        identity = self._document["identity"]
        if folder.exists():
            earlier = folder.read()
            if changes := _changes(earlier["identity"], identity):
                if not overwrite:
                    raise InputError(f"{folder.path} holds a different run ({changes}). {_CHOICE} it.")
                folder.write(earlier | {"results": []})
                folder.clear()
            else:
                self._document["results"] = earlier["results"]
        stale = [stage.name for stage in self._plan.stages.values() if self._is_stale(stage, overwrite)]
        self._document["results"] = [row for row in self._document["results"] if row["model"] not in stale]
        self._document["warm_start"] = convergence(self._document["results"])
        folder.write(self._document)
        for name in stale:
            folder.forget(name)
        return self._document

    def _is_stale(self, stage: Stage, overwrite: bool) -> bool:
        """Whether the folder holds another model under this one's name."""
        earlier = [(row["fingerprints"]["model"], row["config"]) for row in self._rows_of(stage)]
        if self._folder.model(stage.name).exists():
            manifest = self._manifest(stage.name)
            earlier.append((manifest["record"]["key"], manifest["settings"]))
        for key, settings in earlier:
            if key != stage.key and not overwrite:
                changes = _changes(settings, stage.model.settings.model_dump(mode="json"))
                why = (
                    changes
                    or "its base model, the item content, the SIDs or the first protocol, which selects it, differs"
                )
                raise InputError(f"{self._folder.path} holds a different {stage.name} ({why}). {_CHOICE} that model.")
        return any(key != stage.key for key, _ in earlier)

    def _manifest(self, name: str) -> dict[str, Any]:
        path = self._folder.model(name)
        manifest = MODEL.read(path)
        with reading_stored(path):
            _ = manifest["record"]["key"], manifest["settings"]
        return manifest

    def _rows_of(self, stage: Stage) -> list[dict[str, Any]]:
        return [row for row in self._document["results"] if row["model"] == stage.name]

    def _announce(self) -> None:
        for name, reason in self._plan.skipped.items():
            logger.warning("Leaving out %s: %s.", name, reason)
        steps = []
        for name, stage in self._plan.stages.items():
            budget = _budget(stage)
            if self._folder.model(name).exists():
                steps.append(f"{name} (already trained)")
            else:
                steps.append(name if budget is None else f"{name} (at most {duration(budget)})")
        logger.info("Into %s: %s.", self._folder.path, ", ".join(steps))

    def _finish(self, stage: Stage) -> None:
        """Of several processes, the leader alone writes, and says what is left to do."""
        if not current_group().on_main_process(self._folder.model(stage.name).exists):
            self._report_so_far(stage)
            self._train(stage)
        checkpoint_path(self._workspace, stage.key).unlink(missing_ok=True)
        done = {row["protocol"] for row in self._rows_of(stage) if self._folder.has_ranks(stage.name, row["protocol"])}
        pending = current_group().broadcast([name for name in self._evaluators if name not in done])
        if stage.name not in self._plan.reported or not pending:
            return
        model = self._load(stage.name)  # the table is of the model that users will load
        shared = {
            "latency_seconds": request_latency(model, self._holdout.queries),
            "samples": samples(model, self._holdout, self._settings.keep_seen),
        }
        for protocol in pending:
            evaluator = self._evaluators[protocol]
            evaluation = evaluator(model)
            others = [
                row for row in self._document["results"] if (row["model"], row["protocol"]) != (stage.name, protocol)
            ]
            self._document["results"] = [*others, self._recorder.row(stage, model, evaluator, evaluation) | shared]
            self._document["warm_start"] = convergence(self._document["results"])
            if current_group().is_main_process:
                self._folder.write_ranks(stage.name, protocol, self._recorder.ranks(evaluation))
                self._folder.write(self._document)
            headline = evaluator.protocol.selects_on
            logger.info("%s: test %s under %s is %.4f.", stage.name, headline, protocol, evaluation.metrics[headline])

    def _load(self, name: str) -> Model[ModelSettings]:
        return load_model(self._folder.model(name), self._settings.device)

    def _start_of(self, stage: Stage) -> Model[ModelSettings] | None:
        if self._earlier is not None:
            return self._earlier._load(stage.name)
        return self._warm.model(stage.name) if self._warm and stage.warm else None

    def _train(self, stage: Stage) -> None:
        run = self._settings
        model = type(stage.model)(device=run.device, **stage.model.settings.model_dump())
        with PeakMemory(model.device) as memory:
            base = None if stage.base is None else self._load(stage.base)
            model.fit(
                self._split,
                run.protocols[0],
                base=base,
                start=self._start_of(stage),
                keep_seen=run.keep_seen,
                negatives_seed=run.negatives_seed,
                workspace=self._workspace,
                label=stage.name,
            )
        model.record.peak_memory_bytes = memory.bytes
        current_group().on_main_process(lambda: model.save(self._folder.model(stage.name)))

    def _report_so_far(self, coming: Stage) -> None:
        """Something to read while the slow models train, which are those with a budget."""
        due = _budget(coming) is not None or time.monotonic() - self._reported > _SECONDS_BETWEEN_REPORTS
        if due and any(row["protocol"] == self._settings.protocols[0] for row in self._document["results"]):
            self._write_report()
            logger.info("The report so far: %s", self._folder.path / REPORT)

    def _write_report(self) -> None:
        if current_group().is_main_process:
            comparison = against_the_best([self._folder.path], self._settings.protocols[0])
            waiting = [name for name in self._plan.reported if not self._rows_of(self._plan.stages[name])]
            page = run_page(self._document, comparison, waiting)
            write_text(self._folder.path / REPORT, as_html(page))
        self._reported = time.monotonic()


def _budget(stage: Stage) -> float | None:
    return getattr(stage.model.settings, "time_budget", None)


def _changes(before: Mapping[str, Any], now: Mapping[str, Any]) -> str:
    return "; ".join(
        f"{key} was {before.get(key)}, now {value}" for key, value in now.items() if before.get(key) != value
    )
