"""What a finished training reports. It imports no torch, so that results and reports can use it."""

from typing import Literal, TypeAlias

from typing_extensions import TypedDict

StopReason: TypeAlias = Literal["patience", "max_epochs", "time_budget", "clock"]
"""The setting that ended training, or `clock` if the time budget ran out before the updates planned for it did."""


class CurvePoint(TypedDict):
    """One validation on the learning curve."""

    epoch: float
    """How many epochs had been trained."""
    seconds: float
    """How long training had taken."""
    loss: float
    """The mean training loss since the validation before."""
    validation: float
    """The validation score. Higher is better."""


class LoopSummary(TypedDict):
    """How a run of the training loop went."""

    steps: int
    """How many updates were made."""
    stopped_by: StopReason
    """Why training ended."""
    best_epoch: float
    """The epoch of the best validation score, whose weights the network keeps."""
    curve: list[CurvePoint]
    """Every validation, in order."""


class TrainingSummary(LoopSummary):
    """How a model's training went, and on what hardware."""

    hardware: str
    """The device and the number format, such as `CPU, 4 threads, fp32`."""
