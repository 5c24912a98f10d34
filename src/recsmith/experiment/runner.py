"""One run: train and test each planned model, saving every row as it finishes."""

import gc
import time
from contextlib import nullcontext
from pathlib import Path

from recsmith.core.dataset import Dataset
from recsmith.core.errors import InputError
from recsmith.core.progress import duration, logger
from recsmith.core.split import Split
from recsmith.core.version import VERSION
from recsmith.data.audit import audit_dataset
from recsmith.evaluation.comparison import compare_with_best
from recsmith.evaluation.evaluator import Evaluator
from recsmith.evaluation.run_folder import REPORT, RunFolder
from recsmith.evaluation.run_results import RunResults
from recsmith.experiment.command_line import format_command
from recsmith.experiment.config import RunConfig
from recsmith.experiment.costs import describe_environment, watching_memory
from recsmith.experiment.plan import Plan, PlannedModel, make_plan
from recsmith.experiment.records import Record, Recorder
from recsmith.experiment.resume import is_finished, take_over, with_rows
from recsmith.experiment.warm_start import WarmStart
from recsmith.io.atomic import write_text
from recsmith.io.stored import FORMAT_VERSIONS
from recsmith.models.base import Model
from recsmith.models.custom import load_like
from recsmith.parallel.process_group import ProcessGroup
from recsmith.report.html import as_html
from recsmith.report.model_pages import run_page
from recsmith.training.state import checkpoint_path

_SECONDS_BETWEEN_REPORTS = 30


class Run:
    """The run of one split and one seed, into one folder.

    Whatever the folder already holds of the same run is used again. With several processes, the main one alone writes
    files, and it tells the others what is left to do.
    """

    def __init__(
        self,
        dataset: Dataset,
        split: Split,
        config: RunConfig,
        seed: int,
        *,
        folder: RunFolder,
        workspace: Path,
        earlier: "Run | None",
        group: ProcessGroup,
    ) -> None:
        """Plan the run. Checkpoints go into `workspace`, and the models continue from those of the `earlier` stage."""
        self._split = split
        self._config = config
        self._folder = folder
        self._workspace = workspace
        self._earlier = earlier
        self._group = group
        settings = config.run
        self._warm = None if settings.warm_start is None else WarmStart.open(settings.warm_start)
        if self._warm is not None and self._warm.folder.path.resolve() == folder.path.resolve():
            raise InputError(f"{folder.path} is the run to start from. Choose another `out=`.")
        self._plan: Plan = make_plan(config, split, seed, earlier._plan if earlier else None, self._warm)
        self._holdout = split.test.sample(settings.test_users, settings.negatives_seed)
        self._evaluators = {
            protocol.name: Evaluator(
                split.catalogue, self._holdout, protocol.with_metrics(config.metrics), settings.negatives_seed, group
            )
            for protocol in config.protocols
        }
        self._results = self._describe(dataset, seed)
        self._reported_at = time.monotonic()

    def _describe(self, dataset: Dataset, seed: int) -> RunResults:
        uses_torch = any(planned.model.uses_torch for planned in self._plan.models.values())
        return {
            "format": "recsmith-run",
            "format_version": FORMAT_VERSIONS["run"],
            "written_by": VERSION,
            "data": audit_dataset(dataset, self._split.name),
            "command": self._config.python_call or format_command(self._config, dataset, seed),
            "identity": {
                "data": dataset.fingerprint,
                "split": self._split.fingerprint,
                "seed": seed,
                "negatives_seed": self._config.run.negatives_seed,
                "keep_seen": self._config.run.keep_seen,
                "test_users": len(self._holdout),
            },
            "config": self._config.to_json(),
            "environment": describe_environment(uses_torch, self._group.size),
            "skipped": self._plan.skipped,
            "results": [],
        }

    def complete(self, overwrite: bool) -> RunResults:
        """Do whatever is left to do. Return the content of `results.json`, with only the rows that were asked for."""
        protocols = [evaluator.protocol for evaluator in self._evaluators.values()]
        with self._folder.claimed() if self._group.is_main_process else nullcontext():
            self._results = self._group.on_main_process(
                lambda: take_over(self._folder, self._results, self._plan, protocols, overwrite)
            )
            self._announce()
            for planned in self._plan.models.values():
                self._finish(planned)
                gc.collect()
            self._write_report()
        rows = {(row["model"], row["protocol"]): row for row in self._results["results"]}
        asked = [rows[name, protocol] for name in self._plan.reported for protocol in self._evaluators]
        return {**self._results, "results": asked, "folder": str(self._folder.path)}

    def _announce(self) -> None:
        for name, reason in self._plan.skipped.items():
            logger.warning("Leaving out %s: %s. Give them with `items=` or `embeddings=`.", name, reason)
        steps = []
        for name, planned in self._plan.models.items():
            budget = planned.model.time_budget
            if self._folder.model(name).exists() or not self._list_pending(planned):
                steps.append(f"{name} (already trained)")
            else:
                steps.append(name if budget is None else f"{name} (at most {duration(budget)})")
        logger.info("Into %s: %s.", self._folder.path, ", ".join(steps))

    def _list_pending(self, planned: PlannedModel) -> list[str]:
        """List the protocols under which the model is still to be tested."""
        rows = {row["protocol"]: row for row in self._results["results"] if row["model"] == planned.name}
        return [
            name
            for name, evaluator in self._evaluators.items()
            if name not in rows or not is_finished(self._folder, rows[name], evaluator.protocol)
        ]

    def _finish(self, planned: PlannedModel) -> None:
        pending = self._group.on_main_process(lambda: self._list_pending(planned))
        if not planned.can_save:
            if pending:  # under every protocol, so that all its rows are of one fit
                self._test(planned, self._train(planned), list(self._evaluators))
            return
        folder = self._folder.model(planned.name)
        if not self._group.on_main_process(folder.exists):
            self._save(self._train(planned), folder)
        checkpoint_path(self._workspace, planned.key).unlink(missing_ok=True)
        if pending and planned.name in self._plan.reported:
            self._test(planned, self._load(planned.name), pending)  # the table is of the model that users will load

    def _train(self, planned: PlannedModel) -> Model:
        self._report_so_far(planned)
        model = planned.model.clone(**planned.model.settings.model_dump())
        with watching_memory(model) as memory:
            model.fit(
                self._split,
                self._config.protocols[0],
                base=None if planned.base is None else self._load(planned.base),
                start=self._load_start(planned),
                negatives_seed=self._config.run.negatives_seed,
                workspace=self._workspace,
                label=planned.name,
            )
        model.record.peak_memory_bytes = memory.bytes
        return model

    def _save(self, model: Model, folder: Path) -> None:
        self._group.on_main_process(lambda: model.save(folder))

    def _load(self, name: str) -> Model:
        return load_like(self._plan.models[name].model, self._folder.model(name))

    def _load_start(self, planned: PlannedModel) -> Model | None:
        if self._earlier is not None and not planned.is_custom:
            return self._earlier._load(planned.name)
        if self._warm is not None and planned.warm:
            return self._warm.load(planned.name, planned.model)
        return None

    def _test(self, planned: PlannedModel, model: Model, protocols: list[str]) -> None:
        data = self._results["identity"]["data"]
        recorder = Recorder(planned, model, data, self._split, self._holdout, self._config.run.keep_seen)
        for name in protocols:
            evaluator = self._evaluators[name]
            record = recorder.test(evaluator)
            self._store(record)
            headline = evaluator.protocol.selects_on
            logger.info("%s: test %s under %s is %.4f.", planned.name, headline, name, record.row["metrics"][headline])

    def _store(self, record: Record) -> None:
        cell = (record.row["model"], record.row["protocol"])
        others = [row for row in self._results["results"] if (row["model"], row["protocol"]) != cell]
        self._results = with_rows(self._results, [*others, record.row])
        if self._group.is_main_process:
            self._folder.write_ranks(*cell, record.ranks)
            self._folder.write(self._results)

    def _report_so_far(self, coming: PlannedModel) -> None:
        """Give the user something to read while the slow models train, which are those with a time budget."""
        is_slow = coming.model.time_budget is not None
        is_due = is_slow or time.monotonic() - self._reported_at > _SECONDS_BETWEEN_REPORTS
        selector = self._config.protocols[0].name
        if is_due and any(row["protocol"] == selector for row in self._results["results"]):
            self._write_report()
            logger.info("The report so far: %s", self._folder.path / REPORT)

    def _write_report(self) -> None:
        if self._group.is_main_process:
            comparison = compare_with_best([self._folder.path], self._config.protocols[0].name)
            tested = {row["model"] for row in self._results["results"]}
            waiting = [name for name in self._plan.reported if name not in tested]
            write_text(self._folder.path / REPORT, as_html(run_page(self._results, comparison, waiting)))
        self._reported_at = time.monotonic()
