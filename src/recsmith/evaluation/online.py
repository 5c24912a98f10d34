"""`online`: PVR, click-through and transactions in each arm of an A/B test."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import polars as pl

from recsmith.core.arrays import Floats
from recsmith.core.catalogue import indices_in
from recsmith.core.errors import InputError, listed, unknown_name
from recsmith.core.hashing import derive_seed, in_hash_order
from recsmith.core.progress import logger
from recsmith.data.exposures import read_exposures
from recsmith.evaluation.bootstrap import against_control, allocation_fit, resampled_totals
from recsmith.io.tables.columns import plain
from recsmith.io.tables.sources import TableLike, source_of

_CONTROL_NAMES = ("control", "ctrl", "baseline", "base", "holdout")
_MISFIT_LEVEL = 0.001
_FEW_USERS = 200
_MOST_ARMS = _MOST_CHANNELS = 100


def online(
    exposures: TableLike,
    *,
    control: str | None = None,
    allocation: Mapping[str, float] | None = None,
    seed: int = 0,
    user_column: str | None = None,
    arm_column: str | None = None,
    channel_column: str | None = None,
    click_column: str | None = None,
    order_column: str | None = None,
) -> dict[str, Any]:
    """Each arm's figures, and their lift over the control's. `allocation` gives the arms' planned sizes."""
    names = {"user": user_column, "arm": arm_column, "channel": channel_column}
    exposures = source_of(exposures, "exposures")
    rows = read_exposures(exposures, names | {"click": click_column, "order": order_column})
    if rows.width == 2:
        raise InputError(
            f"{exposures}: there is nothing to measure. Name a --channel-column, --click-column or --order-column."
        )
    return compare_arms(rows, control, allocation, seed)


def compare_arms(
    rows: pl.DataFrame, control: str | None, allocation: Mapping[str, float] | None, seed: int
) -> dict[str, Any]:
    torn = rows.select(pl.col("arm").n_unique().over("user") > 1).to_series()
    in_several = rows["user"].filter(torn).n_unique()
    rows = rows.filter(~torn)
    arms = sorted(rows["arm"].unique())
    if not 2 <= len(arms) <= _MOST_ARMS:
        raise InputError(
            f"An A/B test has 2 to {_MOST_ARMS} arms, each with users of its own, and this has {len(arms):,}. "
            "Check --arm-column and --user-column."
        )
    if alike := [arm for arm in arms if sum(plain(arm) == plain(other) for other in arms) > 1]:
        raise InputError(f"The arms {listed(alike)} differ only in case or punctuation. Spell each arm one way.")
    control = _control_of(arms, control)
    channels = sorted(rows["channel"].explode(empty_as_null=True).drop_nulls().unique()) if "channel" in rows else []
    if len(channels) > _MOST_CHANNELS:
        raise InputError(
            f"There are {len(channels):,} channels, such as {listed(channels, 3)}. Check --channel-column."
        )
    totals = {
        arm: _totals(rows.filter(pl.col("arm") == arm), channels, derive_seed("arm", arm, seed))
        for arm in sorted(arms, key=lambda arm: arm != control)
    }
    figures = [_arm(arm, own, None if arm == control else totals[control], channels) for arm, own in totals.items()]
    users = {arm["arm"]: arm["users"] for arm in figures}
    shares = _shares(arms, allocation)
    fit = allocation_fit(users, shares)
    warnings = []
    if fit < _MISFIT_LEVEL:
        sizes = ", ".join(
            f"{arm} {users.get(arm, 0) / sum(users.values()):.1%} for {shares[arm]:.1%}" for arm in shares
        )
        planned = "the allocation" if allocation else "an even split (give another with --allocation)"
        warnings.append(
            f"The arms' users do not fit {planned}: {sizes}, p = {fit:.1g}. "
            "Assignment or logging may be at fault, and then no lift can be trusted."
        )
    if in_several:
        warnings.append(f"{in_several:,} users were in more than one arm, and are left out.")
    if min(users.values()) < _FEW_USERS:
        warnings.append(f"With fewer than {_FEW_USERS} users in an arm, the intervals are too narrow.")
    for warning in warnings:
        logger.warning("WARNING: %s", warning)
    return {
        "control": control,
        "arms": figures,
        "allocation": {"stated": bool(allocation), "shares": shares, "p_value": fit, "fits": fit >= _MISFIT_LEVEL},
        "users_in_several_arms": in_several,
        "warnings": warnings,
    }


def _control_of(arms: list[str], given: str | None) -> str:
    if given is not None and given not in arms:
        raise unknown_name("arm", given, arms)
    usual = [arm for arm in arms if plain(arm) in _CONTROL_NAMES]
    if given is None and len(usual) != 1:
        raise InputError(f"Which of the arms {listed(arms)} is the control? Name it with --control.")
    return given or usual[0]


def _shares(arms: list[str], allocation: Mapping[str, float] | None) -> dict[str, float]:
    """An arm that was planned and has no users stays in: that is a misfit too."""
    weights = dict(allocation or dict.fromkeys(arms, 1.0))
    if lacking := [arm for arm in arms if arm not in weights]:
        raise InputError(f"--allocation gives no share to {listed(lacking)}. Write it like {arms[0]}=90,{arms[1]}=10.")
    if not all(math.isfinite(weight) and weight > 0 for weight in weights.values()):
        raise InputError("Each share of --allocation must be a number above 0.")
    return {arm: weight / sum(weights.values()) for arm, weight in weights.items()}


def _totals(rows: pl.DataFrame, channels: list[str], seed: int) -> dict[str | int, Floats]:
    """Each total, followed by its resamples. A channel's exposures go by its place."""
    sums = {"users": pl.lit(1), "exposures": pl.len()}
    sums |= {"clicks": (pl.col("click") > 0).sum()} if "click" in rows else {}
    sums |= {"transactions": pl.col("order").sum()} if "order" in rows else {}
    shown = {str(place): pl.col("channel").list.contains(name).sum() for place, name in enumerate(channels)}
    by_user = rows.group_by("user").agg(**sums, **shown)
    by_user = by_user[indices_in(by_user["user"], in_hash_order(by_user["user"]))].drop("user")
    totals = resampled_totals(by_user.cast(pl.Float64).to_numpy(), np.random.default_rng(seed))
    return dict(zip([*sums, *range(len(channels))], totals.T, strict=True))


def _arm(
    name: str, own: dict[str | int, Floats], control: dict[str | int, Floats] | None, channels: list[str]
) -> dict[str, Any]:
    def ratio(above: str | int, below: str) -> dict[str, Any] | None:
        if above not in own:
            return None
        return against_control(own[above] / own[below], control[above] / control[below] if control else None)

    counts = ("users", "exposures", "clicks", "transactions")
    return {
        "arm": name,
        **{count: int(own[count][0]) if count in own else None for count in counts},
        "click_through": ratio("clicks", "exposures"),
        "transactions_per_user": ratio("transactions", "users"),
        "pvr": {channel: ratio(place, "exposures") for place, channel in enumerate(channels)},
    }
