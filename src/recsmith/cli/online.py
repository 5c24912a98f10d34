"""`recsmith online`"""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from recsmith.cli import flags
from recsmith.cli.output import show
from recsmith.core.errors import InputError


@flags.reads_tables
def online(
    exposures: Annotated[Path, Argument(metavar="EXPOSURES", help="user_id,arm and any of channel, clicked, orders.")],
    control: Annotated[str | None, Option(metavar="ARM", help="By default, the arm called control.")] = None,
    allocation: Annotated[str | None, Option(metavar="A=90,B=10", help="The planned sizes; even by default.")] = None,
    seed: flags.Seed = 0,
    user_column: flags.ColumnName = None,
    arm_column: flags.ColumnName = None,
    channel_column: flags.ColumnName = None,
    click_column: flags.ColumnName = None,
    order_column: flags.ColumnName = None,
    as_json: flags.Json = False,
) -> None:
    """Compare the arms of an A/B test by PVR, click-through and transactions."""
    from recsmith.evaluation.online import online as compare_arms
    from recsmith.report.online import online_grids

    result = compare_arms(
        exposures,
        control=control,
        allocation=None if allocation is None else _shares(allocation),
        seed=seed,
        user_column=user_column,
        arm_column=arm_column,
        channel_column=channel_column,
        click_column=click_column,
        order_column=order_column,
    )
    show(result, online_grids, as_json)


def _shares(text: str) -> dict[str, float]:
    try:
        pairs = [part.rsplit("=", 1) for part in flags.names(text)]
        return {arm.strip(): float(share.removesuffix("%")) for arm, share in pairs}
    except ValueError:
        raise InputError(f"--allocation {text!r} is not like control=90,treatment=10.") from None
