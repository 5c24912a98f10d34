"""A dataset's histories as FORGE's prompt and sequence files."""

from itertools import accumulate

import polars as pl


def spell_sids(table):
    starts = list(accumulate(table.levels[:-1], initial=0))
    return {
        item: "".join(f"C{code + start}" for code, start in zip(codes, starts, strict=True))
        for item, codes in zip(table.ids, table.codes.tolist(), strict=True)
    }


def make_prompts(histories, table):
    """Training rows that end before each user's last item, and test rows whose answer is that item."""
    sid = spell_sids(table)

    def prompt(items):
        return "History: " + "".join(sid[item] for item in items)

    train = [("Recommend.", prompt(items[:-2]), sid[items[-2]]) for items in histories]
    test = [("Recommend.", prompt(items[:-1]), items[-1]) for items in histories]
    return tuple(pl.DataFrame(rows, ["system", "user", "answer"], orient="row") for rows in (train, test))


def make_sequences(histories):
    train = [(";".join(items[-3::-1]), items[-2]) for items in histories]
    test = [(";".join(items[-2::-1]), items[-1]) for items in histories]
    return tuple(pl.DataFrame(rows, ["user_history", "target_item"], orient="row") for rows in (train, test))
