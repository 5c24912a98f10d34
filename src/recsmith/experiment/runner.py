"""One run: train and test each planned model, saving every row as it finishes."""

import gc
import time
from pathlib import Path
from typing import Literal, cast

from recsmith.core.dataset import Dataset
from recsmith.core.errors import InputError
from recsmith.core.progress import format_duration, logger
from recsmith.core.split import Split
from recsmith.core.streamed_dataset import StreamedDataset
from recsmith.core.version import VERSION
from recsmith.data.audit import AuditedSummary, audit_dataset
from recsmith.evaluation.beyond_accuracy import ListMeasure
from recsmith.evaluation.comparison import compare
from recsmith.evaluation.evaluator import Evaluator
from recsmith.evaluation.run_folder import REPORT, RunFolder
from recsmith.evaluation.run_results import RunResults
from recsmith.experiment.command_line import format_command
from recsmith.experiment.config import RunConfig
from recsmith.experiment.costs import describe_environment, measure_latency, watching_memory
from recsmith.experiment.memory import explaining_model_memory
from recsmith.experiment.plan import Plan, PlannedModel, make_plan
from recsmith.experiment.records import Record, Recorder
from recsmith.experiment.resume import is_finished, take_over, with_rows
from recsmith.experiment.segments import Segmenter
from recsmith.experiment.verdict import Judge, choose
from recsmith.experiment.warm_start import WarmStart
from recsmith.io.atomic import write_text
from recsmith.io.manifests import FORMAT_VERSIONS
from recsmith.io.parts import RUN, list_parts
from recsmith.io.permissions import KeptPermissions
from recsmith.io.stored import MODEL
from recsmith.models.base import NO_BASE, Model
from recsmith.models.custom import load_like
from recsmith.parallel.process_group import ProcessGroup
from recsmith.report.grid import as_text
from recsmith.report.html import as_html
from recsmith.report.model_pages import run_page
from recsmith.report.results import headline_grid
from recsmith.training.state import checkpoint_path

_SECONDS_BETWEEN_REPORTS = 30


class Run:
    """The run of one split and one seed, into one folder.

    Whatever the folder already holds of the same run is used again. With several processes, the main one alone writes
    files, and it tells the others what is left to do.
    """

    def __init__(
        self,
        dataset: Dataset | StreamedDataset,
        split: Split,
        config: RunConfig,
        seed: int,
        *,
        refit_split: Split | None,
        folder: RunFolder,
        workspace: Path,
        earlier: "Run | None",
        group: ProcessGroup,
    ) -> None:
        """Plan the run. Checkpoints go into `workspace`, and the models continue from those of the `earlier` stage.

        With a `refit_split`, each model is trained on that once validation has chosen, and only then tested.
        """
        self._split = split
        self._refit_split = refit_split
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
        list_measure = ListMeasure.of_split(refit_split or split)
        self._evaluators = {
            protocol.name: Evaluator(
                split.catalogue,
                self._holdout,
                protocol.with_metrics(config.metrics),
                settings.negatives_seed,
                group,
                list_measure,
            )
            for protocol in config.protocols
        }
        self._new_user_evaluators: dict[str, Evaluator] = {}
        if split.new_users is not None:
            new_users = split.new_users.sample(settings.test_users, settings.negatives_seed)
            for name, main in self._evaluators.items():
                self._new_user_evaluators[name] = Evaluator(
                    split.catalogue, new_users, main.protocol, settings.negatives_seed, group
                )
        self._segmenter: Segmenter | None = None
        if isinstance(dataset, Dataset) and dataset.segments is not None and self._holdout.target_labels is not None:
            self._segmenter = Segmenter.of_labels(dataset.segments.name, self._holdout.target_labels)
        self._judge = Judge(split, config.protocols[0], settings.negatives_seed, settings.test_users, group)
        self._has_shown_table = False
        self._permissions = KeptPermissions()
        self._results = self._describe(dataset, seed)
        self._reported_at = time.monotonic()

    def _describe(self, dataset: Dataset | StreamedDataset, seed: int) -> RunResults:
        uses_torch = any(planned.model.uses_torch for planned in self._plan.models.values())
        data = audit_dataset(dataset, self._split.name) if isinstance(dataset, Dataset) else dataset.summary()
        return {
            "format": "recsmith-run",
            "format_version": FORMAT_VERSIONS["run"],
            "written_by": VERSION,
            "data": cast(AuditedSummary, data),
            "command": self._config.python_call or format_command(self._config, dataset, seed),
            "identity": {
                "data": dataset.fingerprint,
                "split": self._split.fingerprint,
                "seed": seed,
                "negatives_seed": self._config.run.negatives_seed,
                "keep_seen": self._config.run.keep_seen,
                "test_users": len(self._holdout),
                "refit": self._config.run.refit,
                "times": self._split.time_fingerprint,
            },
            "config": self._config.to_json(),
            "environment": describe_environment(uses_torch, self._group.size),
            "skipped": self._plan.skipped,
            "results": [],
            "validation": self._judge.describe(),
        }

    def complete(self, overwrite: bool) -> RunResults:
        """Do what is left to do, in a folder that the caller holds. Return the results that were asked for."""
        self._results = self._group.on_main_process(lambda: self._take_over(overwrite))
        self._announce()
        for planned in self._plan.models.values():
            with explaining_model_memory(planned):
                self._finish(planned)
            gc.collect()
        self._write_report()
        rows = {(row["model"], row["protocol"]): row for row in self._results["results"]}
        asked = [rows[name, protocol] for name in self._plan.reported for protocol in self._evaluators]
        chosen = choose([self._results["validation"]], self._plan.reported)
        return {**self._results, "results": asked, "chosen": chosen, "folder": str(self._folder.path)}

    def _take_over(self, overwrite: bool) -> RunResults:
        protocols = [evaluator.protocol for evaluator in self._evaluators.values()]
        with self._permissions.deleting(list_parts(self._folder.path, RUN)):
            results = take_over(self._folder, self._results, self._plan, protocols, overwrite)
        if self._segmenter is not None:
            results["results"] = self._segmenter.add_to_stored(self._folder, results["results"], protocols)
            self._folder.write(results)
        return results

    def _announce(self) -> None:
        for name, reason in self._plan.skipped.items():
            logger.info("Leaving out %s: %s.", name, reason)
        steps = []
        for name, planned in self._plan.models.items():
            budget = planned.model.time_budget
            if MODEL.is_at(self._folder.model(name)) or not self._list_pending(planned):
                steps.append(f"{name} (already trained)")
            else:
                steps.append(name if budget is None else f"{name} (at most {format_duration(budget)})")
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
        """Take one model through what is left of its steps: train, validate, refit and test."""
        name = planned.name
        is_reported = name in self._plan.reported
        pending = self._group.on_main_process(lambda: self._list_pending(planned)) if is_reported else []
        lacks_score = is_reported and name not in self._results["validation"]["scores"]
        if not planned.can_save:
            if pending or lacks_score:
                model = self._train(planned)
                self._validate(name, model)
                self._test(planned, self._refit(planned, model), list(self._evaluators))  # so all rows are of one fit
            return

        selected_folder = self._folder.selected_model(name, self._config.run.refit)
        if not self._group.on_main_process(lambda: MODEL.is_at(selected_folder)):
            self._save(self._train(planned), selected_folder)
        if lacks_score:
            self._validate(name, self._load_selected(name))
        if not self._group.on_main_process(lambda: MODEL.is_at(self._folder.model(name))):
            self._save(self._refit(planned, self._load_selected(name)), self._folder.model(name))
        checkpoint_path(self._workspace, planned.key).unlink(missing_ok=True)
        if pending:
            self._test(planned, self._load(name), pending)  # the table is of the model that users will load

    def _validate(self, name: str, model: Model) -> None:
        validation = self._results["validation"]
        scores = validation["scores"] | {name: self._judge.score(model)}
        self._results = with_rows(
            {**self._results, "validation": {**validation, "scores": scores}}, self._results["results"]
        )
        if self._group.is_main_process:
            self._folder.write(self._results)

    def _refit(self, planned: PlannedModel, selected: Model) -> Model:
        if self._refit_split is None:
            return selected
        base = None if planned.base is None else self._load(planned.base)
        model = selected.refit(self._refit_split, base=base, workspace=self._workspace, label=planned.name)
        model.record.peak_memory_bytes = selected.record.peak_memory_bytes
        return model

    def _train(self, planned: PlannedModel) -> Model:
        self._report_so_far(planned)
        model = planned.model.clone(**planned.model.settings.model_dump())
        no_base: Literal["none"] | None = NO_BASE if model.takes_any_base else None
        with watching_memory(model) as memory:
            model.fit(
                self._split,
                self._config.protocols[0],
                base=no_base if planned.base is None else self._load_selected(planned.base),
                start=self._load_start(planned),
                negatives_seed=self._config.run.negatives_seed,
                workspace=self._workspace,
                label=planned.name,
            )
        model.record.peak_memory_bytes = memory.bytes
        return model

    def _save(self, model: Model, folder: Path) -> None:
        self._group.on_main_process(lambda: self._folder.store_model(folder, model.save))
        self._permissions.restore()
        checkpoint_path(self._workspace, model.record.key).unlink(missing_ok=True)

    def _load(self, name: str) -> Model:
        return load_like(self._plan.models[name].model, self._folder.model(name))

    def _load_selected(self, name: str) -> Model:
        return load_like(self._plan.models[name].model, self._folder.selected_model(name, self._config.run.refit))

    def _load_start(self, planned: PlannedModel) -> Model | None:
        if self._earlier is not None and not planned.is_custom:
            return self._earlier._load_selected(planned.name)
        if self._warm is not None and planned.warm:
            return self._warm.load(planned.name, planned.model)
        return None

    def _test(self, planned: PlannedModel, model: Model, protocols: list[str]) -> None:
        data = self._results["identity"]["data"]
        settings = self._config.run
        split = self._refit_split or self._split
        # First, so that what a model caches on its first call is not timed as inference.
        latency = measure_latency(model, self._holdout.queries)
        recorder = Recorder(planned, model, data, split, self._holdout, settings.keep_seen, settings.refit, latency)
        with model.reusing_states(self._holdout.queries):
            for name in protocols:
                self._test_under(name, recorder)

    def _test_under(self, protocol: str, recorder: Recorder) -> None:
        evaluator = self._evaluators[protocol]
        record = recorder.test(evaluator, self._new_user_evaluators.get(protocol))
        if self._segmenter is not None:
            record = Record(self._segmenter.add_to(record, evaluator.protocol), record.ranks)
        self._store(record)
        headline = evaluator.protocol.selects_on
        value = record.row["metrics"][headline]
        logger.info("%s: test %s under %s is %.4f.", recorder.planned.name, headline, protocol, value)

    def _store(self, record: Record) -> None:
        cell = (record.row["model"], record.row["protocol"])
        others = [row for row in self._results["results"] if (row["model"], row["protocol"]) != cell]
        self._results = with_rows(self._results, [*others, record.row])
        if self._group.is_main_process:
            self._folder.write_ranks(*cell, record.ranks)
            self._permissions.restore()
            self._folder.write(self._results)

    def _report_so_far(self, coming: PlannedModel) -> None:
        """Give the user something to read before the first neural model, and before each that has a time budget."""
        selector = self._config.protocols[0].name
        if not any(row["protocol"] == selector for row in self._results["results"]):
            return
        is_first_slow_one = coming.model.uses_torch and not self._has_shown_table
        is_overdue = time.monotonic() - self._reported_at > _SECONDS_BETWEEN_REPORTS
        if is_first_slow_one:
            self._has_shown_table = True
            logger.info("The table so far:\n%s", as_text(headline_grid(self._results)))
        if is_first_slow_one or is_overdue or coming.model.time_budget is not None:
            self._write_report()
            logger.info("The report so far: %s", self._folder.path / REPORT)

    def _write_report(self) -> None:
        if self._group.is_main_process:
            comparison = compare([self._folder.path], self._config.protocols[0].name)
            tested = {row["model"] for row in self._results["results"]}
            waiting = [name for name in self._plan.reported if name not in tested]
            write_text(self._folder.path / REPORT, as_html(run_page(self._results, comparison, waiting)))
            self._permissions.restore()
        self._reported_at = time.monotonic()
