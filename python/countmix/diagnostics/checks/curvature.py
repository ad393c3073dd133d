"""Whether the log mean bends: Wald tests of powers of a predictor, added to the model.

Refitting lets the clusters and the dispersion adjust, so that a bend which they have absorbed is
still found.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np
from scipy.special import fdtrc

from countmix.diagnostics.checks.outcome import UNTESTED, Outcome
from countmix.families import FAMILIES
from countmix.model.fitted import Fitted
from countmix.model.fitting import fit_sample
from countmix.tables.arrays import Floats

MOST_TOGETHER = 10
ROWS_FOR_EACH = 15
"""Predictors share a refit only as far as each has this many spare rows."""


@dataclass(frozen=True, eq=False)
class Bend:
    values: Floats | None
    """A standardised predictor; None if it does not vary."""
    linear: bool = False
    """Whether its slope is in doubt too, as an offset's is."""

    def columns(self) -> list[Floats]:
        if (x := self.values) is None or np.all((x == x.min()) | (x == x.max())):
            return [x] if self.linear and x is not None else []
        square = x * x
        return [x, square] if self.linear else [square, square * x]


def curvatures(fitted: Fitted, bends: Iterable[Bend]) -> Iterator[Outcome]:
    together = int(np.clip(fitted.df_resid // ROWS_FOR_EACH, 1, MOST_TOGETHER))
    waiting = iter(bends)
    while batch := list(islice(waiting, together)):
        yield from _refit(fitted, batch)


def _refit(fitted: Fitted, bends: Sequence[Bend]) -> list[Outcome]:
    sample, design = fitted.training, fitted.training.design
    added = [bend.columns() for bend in bends]
    ends = design.width + np.cumsum([len(columns) for columns in added])
    if not 0 < ends[-1] - design.width < fitted.df_resid - 1:
        return [UNTESTED] * len(bends)
    wider = design.with_columns([column for columns in added for column in columns])
    options = replace(fitted.options, family=FAMILIES[fitted.family.core], progress=False)
    found = fit_sample(sample.with_count_part(wider, sample.offset), options).estimates
    if found.status == "not_converged":
        return [UNTESTED] * len(bends)
    usable = ~(found.aliased | found.runaway)[: ends[-1]]
    if found.separation is not None:
        usable &= ~found.separation.unbounded
    root, outcomes = found.root.tocsr()[design.width : ends[-1]].toarray(), []
    for bend, columns, end in zip(bends, added, ends, strict=True):
        own = end - len(columns) + np.flatnonzero(usable[end - len(columns) : end])
        if bend.values is None or not len(own):
            outcomes.append(UNTESTED)
            continue
        part = root[own - design.width]
        chi2 = np.sum(np.linalg.lstsq(part, found.theta[own])[0] ** 2) / _scale(fitted)
        units, spent = _units(fitted, bend.values, int(usable.sum()))
        df = max(units - spent, 1)  # maximum likelihood understates variances by df / units
        outcomes.append(
            Outcome(float(chi2), float(fdtrc(len(own), df, chi2 / len(own) * df / units)), "chi2")
        )
    return outcomes


def _scale(fitted: Fitted) -> float:
    """Overdispersion that the family cannot hold must not pass for a bend."""
    if not fitted.family.has_likelihood:
        return max(fitted.estimates.scale, 1e-12)
    return 1.0 if fitted.family.has_parameter else max(fitted.pearson_ratio, 1.0)


def _units(fitted: Fitted, values: Floats, coefficients: int) -> tuple[int, int]:
    """The independent units that inform a bend, and about how many the coefficients use up."""
    for grouping in sorted(fitted.training.groupings, key=lambda grouping: grouping.levels):
        sums, sizes = np.bincount(grouping.codes, values), np.bincount(grouping.codes)
        if sums @ (sums / np.maximum(sizes, 1)) > 0.9 * (values @ values):
            return grouping.levels, min(coefficients, 4)
    return fitted.nobs, coefficients
