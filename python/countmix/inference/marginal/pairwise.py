"""Comparisons within a family of means, and the letters that sum them up."""

from __future__ import annotations

from collections.abc import Iterator
from string import ascii_letters
from typing import NamedTuple

import numpy as np

from countmix.errors import DataError
from countmix.inference.marginal.studentized_range import tukey_critical, tukey_pvalues
from countmix.inference.multiplicity import holm
from countmix.model.degrees import critical_value, two_sided_pvalues
from countmix.model.fitted import Fitted
from countmix.predict.linearised import Linearised
from countmix.tables.arrays import Flags, Floats, Positions

ADJUSTMENTS = ("tukey", "holm", "none")
BLOCK_ENTRIES = 2**22  # of the pairs' gradients that are held at once


class Pairs(NamedTuple):
    """Differences on the scale of the means' link."""

    first: Positions
    second: Positions
    values: Floats
    errors: Floats
    df: Floats
    margins: Floats
    """Half the width of each interval."""
    pvalues: Floats


def compare_means(
    fitted: Fitted, means: Linearised, control: int | None, adjust: str, alpha: float
) -> Pairs:
    """Every pair, or every mean against the control. Pairs without a test do not count.

    Holm's method has no intervals, so it gets Bonferroni's. Tukey's is for all pairs, so against a
    control Sidak's takes its place, as in emmeans.
    """
    count = len(means.values)
    first, second = np.triu_indices(count, 1)
    if control is not None:
        first, second = np.delete(np.arange(count), control), np.full(count - 1, control)
    values, errors, df = np.empty((3, len(first)))
    step = BLOCK_ENTRIES // (means.gradients.shape[1] + means.noise.shape[1]) + 1
    for block in (slice(start, start + step) for start in range(0, len(first), step)):
        differences = means.take(first[block]).minus(means.take(second[block]))
        values[block], (errors[block], df[block]) = differences.values, differences.errors(fitted)
    with np.errstate(divide="ignore", invalid="ignore"):
        statistics = values / errors
        pvalues, tests = two_sided_pvalues(statistics, df), max(int(np.sum(errors > 0)), 1)
        if adjust == "none":
            critical = critical_value(alpha, df)
        elif adjust == "holm":
            pvalues, critical = holm(pvalues), critical_value(alpha / tests, df)
        elif control is not None:
            pvalues = -np.expm1(tests * np.log1p(-pvalues))
            critical = critical_value(-np.expm1(np.log1p(-alpha) / tests), df)
        else:
            size = int(np.isfinite(means.values).sum())
            pvalues, critical = tukey_pvalues(statistics, size, df), tukey_critical(alpha, size, df)
    return Pairs(first, second, values, errors, df, critical * errors, pvalues)


def compact_letters(values: Floats, pairs: Pairs, alpha: float) -> list[str]:
    """Two means share a letter unless they differ. The lowest has "a", and one with no test none.

    A letter is a largest set of means among which none differ.
    """
    order = np.flatnonzero(np.isfinite(values))
    order = order[np.argsort(values[order], kind="stable")]
    alike = np.ones((len(values), len(values)), dtype=bool)
    alike[pairs.first, pairs.second] = alike[pairs.second, pairs.first] = ~(pairs.pvalues < alpha)
    sets = _without_repeats(_largest_sets(alike[np.ix_(order, order)]))
    letters = [""] * len(values)
    for letter, members in zip(ascii_letters, sets, strict=False):
        for place in order[members]:
            letters[place] += letter
    return letters


def _largest_sets(alike: Flags) -> Flags:
    """Sets by means, in the order of their lowest members."""
    sets: list[list[int]] = []
    for members in _cliques(
        [], set(range(len(alike))), set(), alike & ~np.eye(len(alike), dtype=bool)
    ):
        sets.append(sorted(members))
        if len(sets) > len(ascii_letters):
            raise DataError(f"These means need over {len(ascii_letters)} letters. Use pairs().")
    return np.array([np.isin(np.arange(len(alike)), own) for own in sorted(sets)], ndmin=2)


def _cliques(
    members: list[int], candidates: set[int], done: set[int], joined: Flags
) -> Iterator[list[int]]:
    """The maximal cliques that hold `members` and none of `done`, by Bron and Kerbosch's search."""
    if not candidates:
        if not done:
            yield members
        return
    listed = sorted(candidates)
    pivot = max(candidates | done, key=lambda mean: joined[mean, listed].sum())
    for mean in (mean for mean in listed if not joined[pivot, mean]):
        near = set(np.flatnonzero(joined[mean]).tolist())
        yield from _cliques([*members, mean], candidates & near, done & near, joined)
        candidates, done = candidates - {mean}, done | {mean}


def _without_repeats(sets: Flags) -> Flags:
    """Drops each set whose pairs all share some other letter."""
    shared = sets.T.astype(np.intp) @ sets
    kept = np.ones(len(sets), dtype=bool)
    for place, members in enumerate(sets):
        if (shared[np.ix_(members, members)] > 1).all():
            shared -= np.outer(members, members)
            kept[place] = False
    return sets[kept]
