"""A dataset whose training rows and catalogue stay on disk."""

from dataclasses import dataclass
from functools import cached_property

from recsmith.core.arrays import Ragged
from recsmith.core.dataset import Provenance
from recsmith.core.errors import InputError
from recsmith.core.event_stream import EventStream
from recsmith.core.sid_index import IndexedCatalogue
from recsmith.core.split import Holdout, Split
from recsmith.core.splitting import Splitting
from recsmith.core.summary import DatasetSummary


@dataclass(frozen=True, eq=False)
class StreamedDataset:
    """FORGE's files and their SID table, as `load_stream` prepares them. It is for `run` alone.

    Attributes:
        catalogue: Every item of the SID table, mapped from its index.
        stream: The training rows.
        validation: The rows that validate.
        test: The rows of the test file.
        provenance: Where the rows came from, and how much was dropped for which reason.
        splitting: The options that it was loaded with.
        shard_rows: The size of its shards, if one was asked for.

    Example:
        >>> stream = recsmith.load_stream("prompts.csv", sids="sids", test="test-prompts.csv", sid_levels="3x8")
        >>> len(stream.test)
        400
    """

    catalogue: IndexedCatalogue
    stream: EventStream
    validation: Holdout
    test: Holdout
    provenance: Provenance
    splitting: Splitting
    shard_rows: int | None = None

    @property
    def fingerprint(self) -> str:
        """A hash of the table, the shards and the held-out rows."""
        return self._split.fingerprint

    @cached_property
    def _split(self) -> Split:
        return Split("given", self.catalogue, Ragged.from_lists([]), self.validation, self.test, stream=self.stream)

    def splits(self, *, refit: bool = False) -> list[Split]:
        """Give the split that came with the files.

        Args:
            refit: It must be False.

        Returns:
            One split, whose `train` is empty and whose `stream` holds the training rows.
        """
        if refit:
            raise InputError("A streamed log trains on all but a few of its events as it is. Drop `refit=True`.")
        return [self._split]

    def summary(self) -> DatasetSummary:
        """Count what the files hold, and what was dropped from them. Each row counts as a user.

        Returns:
            A dict of JSON values, with the keys of `Dataset.summary`.
        """
        training_events = sum(self.stream.events)
        has_validation_file = self.splitting.model_dump().get("validation") is not None
        held_out = [self.validation, self.test] if has_validation_file else [self.test]
        taken = 0 if has_validation_file else len(self.validation)
        return {
            "source": self.provenance.source,
            "generated": False,
            "users": sum(self.stream.rows) + sum(map(len, held_out)),
            "items": len(self.catalogue),
            "interactions": training_events + taken + sum(len(part.touched.values) for part in held_out),
            "dropped": dict(self.provenance.dropped),
            "content": {},
            "test_users": len(self.test),
            "validation_users": len(self.validation),
            "repeated_test_targets": self.test.repeated_targets,
            "tied_test_target_share": None,
            "given": {
                "training_events": training_events,
                "test_targets": len(self.test.targets.values),
                "test_users_without_history": 0,
            },
            "fingerprint": self.fingerprint,
        }
