"""What a study of one design says: where each model's intervals stop covering."""

from __future__ import annotations

import math
from collections.abc import Sequence

import pandas as pd

from countmix.output.report.document import Block, Document, Heading, Paragraph, Table
from countmix.tables.checks import listing

LOWEST_COVERAGE = 92.5  # half as many misses again as a 95% interval should have


def coverage_floor(replicates: int) -> float:
    """Lower still with so few data sets that two Monte Carlo errors reach further."""
    return min(LOWEST_COVERAGE, 95 - 2 * math.sqrt(95 * 5 / replicates))


def limits(table: pd.DataFrame, floor: float) -> pd.DataFrame:
    by_source = {
        source: _held(_coverage(rows), floor)
        for source, rows in table.groupby("source", sort=False)
    }
    return pd.DataFrame(by_source)


def describe(
    formula: str, terms: Sequence[str], table: pd.DataFrame, floor: float, observed: float
) -> Document:
    blocks: list[Block] = [
        Heading(f"How much overdispersion the design of {formula} can bear"),
        Paragraph(
            f"Coverage in percent of 95% intervals for {listing(terms)}, by mean Pearson ratio. "
            f"A model fails below {floor:.1f}%. Monte Carlo errors are at most "
            f"{table['coverage_se'].max():.1f} points. The observed ratio is {observed:.2f}."
        ),
    ]
    for source, rows in table.groupby("source", sort=False):
        coverage = _coverage(rows)
        blocks.append(Heading(str(source).capitalize()))
        if len(coverage):
            lines = [(str(name), *(f"{c:.0f}" for c in row)) for name, row in coverage.items()]
            blocks.append(Table(lines, ("", *(f"{ratio:g}" for ratio in coverage.index))))
        blocks.append(Paragraph(" ".join([*_findings(coverage, floor), *_out_of_reach(rows)])))
    return Document(blocks)


def _coverage(rows: pd.DataFrame) -> pd.DataFrame:
    """The ratios that were reached, by models."""
    wide = rows[rows["reached"]].pivot(index="target_ratio", columns="model", values="coverage")
    return wide.reindex(columns=rows["model"].unique())


def _held(coverage: pd.DataFrame, floor: float) -> pd.Series[float]:
    """The highest ratio before each model's first failure."""
    holding = (coverage >= floor).cummin().astype(bool)
    return holding.mul(coverage.index.to_numpy(), axis=0).where(holding).max()


def _findings(coverage: pd.DataFrame, floor: float) -> list[str]:
    if not len(coverage):
        return []
    held, ratios = _held(coverage, floor), coverage.index
    poisson, furthest = held.iloc[0], held.max()
    if math.isnan(poisson):
        first = f"Poisson intervals fail already at a ratio of {ratios[0]:g}."
    elif poisson == ratios[-1]:
        return [f"Poisson intervals hold at every ratio tried, up to {poisson:g}."]
    else:
        failing = ratios[ratios > poisson][0]
        first = f"Poisson intervals hold up to a ratio of {poisson:g} and fail at {failing:g}."
    if math.isnan(furthest) or furthest == poisson:
        return [first, "No other model holds further."]
    best = ", ".join(held.index[held == furthest])
    return [first, f"Coverage holds furthest, up to {furthest:g}, with {best}."]


def _out_of_reach(rows: pd.DataFrame) -> list[str]:
    missed = rows[~rows["reached"]]
    if not len(missed):
        return []
    highest = missed["achieved_ratio"].max()
    return [f"This source cannot raise the mean ratio of these rows above about {highest:.2f}."]
