"""The parametric bootstrap: the model refitted to counts simulated from itself."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.random import Generator

from countmix.arguments import check_alpha
from countmix.errors import warn
from countmix.formula.design import Sample
from countmix.formula.parts import Role
from countmix.inference.components import absent_component, read_component
from countmix.model.estimates import CONVERGED
from countmix.model.fitted import Fitted
from countmix.model.many.refits import RefitPlan, Refits, fit_columns, plan_refits
from countmix.predict.simulation import Simulator, expanded
from countmix.predict.tallies import draw_tallies, is_heavy
from countmix.progress import progress_bar
from countmix.tables.arrays import Flags, Floats

BATCH_COUNTS = 2**22  # simulated counts held at once
USABLE = (*CONVERGED, "separation")


@dataclass(frozen=True, eq=False, repr=False)
class Bootstrap:
    """Estimates with a row for each replicate, which is NaN if its fit failed."""

    params: pd.DataFrame
    sd: pd.DataFrame
    dispersion: pd.Series[float] | None
    zero_params: pd.DataFrame | None
    dispersion_params: pd.DataFrame | None
    status: pd.Series[str]
    floored: pd.Series[bool]
    """Whether the replicate's Laplace approximation had to leave out negative curvature."""

    @property
    def bse(self) -> pd.Series[float]:
        """The standard deviation of `params`; infinite if a replicate is, under separation."""
        infinite = self.params.abs() == np.inf
        return self.params.mask(infinite).std().mask(infinite.any(), np.inf)

    def conf_int(self, alpha: float = 0.05, *, component: str = "count") -> pd.DataFrame:
        """Percentile intervals for one part's coefficients.

        Args:
            alpha: The share outside each interval.
            component: "count" for `params`, "zero" for `zero_params` or "dispersion" for
                `dispersion_params`.

        Returns:
            `lower` and `upper` for each coefficient.

        Example:
            >>> fit.bootstrap(200, seed=1).conf_int(0.1)
        """
        role = read_component(component)
        draws = (self.params, self.zero_params, self.dispersion_params)[role]
        if draws is None:
            raise absent_component(role)
        return _percentiles(draws, alpha)

    def sd_conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        """Percentile intervals for `sd`.

        Args:
            alpha: The share outside each interval.

        Returns:
            `lower` and `upper` for each standard deviation.

        Example:
            >>> fit.bootstrap(200, seed=1).sd_conf_int()
        """
        return _percentiles(self.sd, alpha)

    def __repr__(self) -> str:
        return f"<Bootstrap: {len(self.status):,} replicates>"


def bootstrap(fitted: Fitted, n: int, rng: Generator, progress: bool | None) -> Bootstrap:
    refits = _refits(fitted, n, rng, progress)
    usable: Flags = np.isin(refits.status, USABLE)
    if failed := int(np.count_nonzero(~usable)):
        warn(f"{failed:,} of {n:,} bootstrap replicates could not be fitted, and are NaN.")
    layout, encoding, blank = fitted.layout, fitted.encoding, np.where(usable, 0.0, np.nan)
    values = refits.values + blank[:, None]
    by_part = {
        role: pd.DataFrame(values[:, place], columns=list(encoding.names(role)))
        for role, place in layout.places.items()
    }
    if layout.family is not None and Role.DISPERSION in encoding.other_formulas:  # which is "1"
        with np.errstate(divide="ignore"):
            logs = np.log(refits.shared_parameter + blank)
        by_part[Role.DISPERSION] = pd.DataFrame({"Intercept": logs})
    return Bootstrap(
        by_part[Role.COUNT],
        pd.DataFrame(refits.sd + blank[:, None], columns=list(layout.sd_names)),
        None if fitted.dispersion is None else pd.Series(refits.dispersion + blank),
        by_part.get(Role.ZERO),
        by_part.get(Role.DISPERSION),
        pd.Series(refits.status),
        pd.Series(refits.floored),
    )


def _refits(fitted: Fitted, n: int, rng: Generator, progress: bool | None) -> Refits:
    """One generator draws the responses in turn, so neither batches nor threads change them."""
    batches = _tallied if is_heavy(fitted.training) else _repeated
    show = fitted.options.progress if progress is None else progress
    parts = []
    with progress_bar(show, "Bootstrap", "fits", n) as bar:
        for plan, counts in batches(fitted, n, rng):
            parts.append(fit_columns(plan, counts, progress=bar.under_way))
            bar.advance(counts.shape[1])
    return Refits.join(parts)


def _repeated(fitted: Fitted, n: int, rng: Generator) -> Iterator[tuple[RefitPlan, Floats]]:
    """Batches of responses that share their rows, each repeated as often as its weight."""
    sample = expanded(fitted.training)
    plan, simulator = _plan(fitted, sample), Simulator(fitted, sample)
    batch = max(BATCH_COUNTS // sample.nobs, 1)
    for first in range(0, n, batch):
        yield plan, np.array([simulator.draw(rng) for _ in range(min(batch, n - first))]).T


def _tallied(fitted: Fitted, n: int, rng: Generator) -> Iterator[tuple[RefitPlan, Floats]]:
    """One response at a time, since each has its own distinct counts and so its own rows."""
    simulator = Simulator(fitted, fitted.training)
    for _ in range(n):
        sample = draw_tallies(fitted, simulator.linear(rng), rng)
        yield _plan(fitted, sample), sample.counts[:, None]


def _plan(fitted: Fitted, sample: Sample) -> RefitPlan:
    return plan_refits(sample, fitted.options.unadjusted())


def _percentiles(draws: pd.DataFrame, alpha: float) -> pd.DataFrame:
    """Order statistics, rounded outwards: nothing can be interpolated with an infinite value."""
    check_alpha(alpha)
    ordered = np.sort(draws.to_numpy(), axis=0)  # NaN comes last
    last = draws.count().to_numpy() - 1
    skipped, columns = np.floor(last * alpha / 2).astype(np.intp), np.arange(len(last))
    limits = {"lower": ordered[skipped, columns], "upper": ordered[last - skipped, columns]}
    return pd.DataFrame(limits, draws.columns)
