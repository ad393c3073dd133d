"""The part of a result that reports its parameters, their uncertainty and its likelihood."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from countmix.arguments import check_choice, check_repeats, read_seed
from countmix.formula.parts import Role
from countmix.inference import curves, hypotheses, profile, terms
from countmix.inference.bootstrap import Bootstrap, bootstrap
from countmix.inference.combinations import read_combinations
from countmix.inference.components import Component, read_component
from countmix.inference.mean_ratios import mean_coefficients
from countmix.model import coefficients
from countmix.model.estimates import CONVERGED
from countmix.model.fitted import Fitted
from countmix.output.report import notes, tables
from countmix.tables.arrays import Floats


@dataclass(frozen=True, eq=False, repr=False)
class FitEstimates:
    _fitted: Fitted

    @property
    def formula(self) -> str:
        """The formula of the count part."""
        return self._fitted.encoding.formula

    @property
    def family(self) -> str:
        """The family's name, such as "olre"."""
        return self._fitted.family.name

    @property
    def method(self) -> str:
        """What was used: "none", "quadrature", "laplace", or two ways joined by "+".

        "quadrature+propagation" is the default for structures that cannot be integrated exactly.
        """
        return self._fitted.integration.name

    @property
    def inference(self) -> str:
        """Either "adjusted" or "asymptotic"."""
        return self._fitted.options.inference

    @property
    def status(self) -> str:
        """One of "converged", "boundary", "separation" and "not_converged"."""
        return self._fitted.estimates.status

    @property
    def converged(self) -> bool:
        """Whether `status` is "converged" or "boundary"."""
        return self.status in CONVERGED

    @cached_property
    def notes(self) -> tuple[str, ...]:
        """Plain sentences on whatever a careful user must know about this fit."""
        return notes.notes(self._fitted)

    @property
    def params(self) -> pd.Series[float]:
        """Fixed effects on the log scale: NaN if dropped, infinite under separation."""
        return _series(self._count.values, self._count.names)

    @property
    def bse(self) -> pd.Series[float]:
        """Standard errors of `params`."""
        return _series(self._count.errors, self._count.names)

    @property
    def df(self) -> pd.Series[float]:
        """The degrees of freedom of each coefficient's t test; infinite for a normal test."""
        return _series(self._count.reported_df, self._count.names)

    @property
    def tvalues(self) -> pd.Series[float]:
        """`params` over `bse`."""
        return _series(self._count.statistics, self._count.names)

    @property
    def pvalues(self) -> pd.Series[float]:
        """Two-sided Wald tests of `params`; for an infinite one, the likelihood-ratio test."""
        return _series(self._count.pvalues, self._count.names)

    def cov_params(self, *, component: str = "count") -> pd.DataFrame:
        """The covariance of one part's coefficients.

        Args:
            component: "count" for `params`, "zero" for `zero_params` or "dispersion" for
                `dispersion_params`.

        Returns:
            A square frame, labelled by coefficient.

        Example:
            >>> fit.cov_params().loc["x", "treated"]
        """
        found = self._component(component)
        names = list(found.coefficients.names)
        return pd.DataFrame(found.covariance(), names, names)

    def conf_int(
        self, alpha: float = 0.05, method: str = "wald", *, component: str = "count"
    ) -> pd.DataFrame:
        """Confidence intervals for one part's coefficients.

        Args:
            alpha: The share outside each interval.
            method: "wald", or "profile" for the profile likelihood.
            component: "count" for `params`, "zero" for `zero_params` or "dispersion" for
                `dispersion_params`.

        Returns:
            `lower` and `upper` for each coefficient, on its own scale.

        Example:
            >>> fit.conf_int(0.1, method="profile")
        """
        check_choice("method", method, ("wald", "profile"))
        found = self._component(component)
        names = found.coefficients.names
        if method == "profile":
            return _limits(profile.coefficient_intervals(self._fitted, found, alpha), names)
        return _limits(np.transpose(found.coefficients.interval(alpha)), names)

    def sd_conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        """Profile-likelihood intervals for `sd`.

        Args:
            alpha: The share outside each interval.

        Returns:
            `lower`, which may be 0, and `upper` for each standard deviation.

        Example:
            >>> fit.sd_conf_int().loc["olre"]
        """
        return _limits(profile.sd_intervals(self._fitted, alpha), self._fitted.layout.sd_names)

    def dispersion_conf_int(self, alpha: float = 0.05) -> tuple[float, float]:
        """The profile-likelihood interval for `dispersion`.

        Args:
            alpha: The share outside the interval.

        Returns:
            The lower limit, which may be 0, and the upper limit.

        Example:
            >>> lower, upper = cm.fit("y ~ x", data, family="nb2").dispersion_conf_int()
        """
        return profile.dispersion_interval(self._fitted, alpha)

    def wald_test_terms(self) -> pd.DataFrame:
        """Each term's Type II Wald test.

        A term is tested after all the others, except the interactions that contain it, so no coding
        of a factor changes the result. The terms of the other parts follow the count part's, as
        "zero: f" and "dispersion: f". A smooth has one test, that it is flat.

        Returns:
            A row for each term: `statistic`, `df`, `pvalue`, and `df_denom` for an F test.

        Example:
            >>> fit.wald_test_terms().loc["spray"]
        """
        return terms.wald_tests(self._fitted)

    def anova(self) -> pd.DataFrame:
        """Each term's Type II likelihood-ratio test, from refits.

        These are better than `wald_test_terms` at low counts, and also work for a separated term.
        Smooths are left out, since their likelihood ratio has no known law.

        Returns:
            A row for each term: `statistic`, `df` and `pvalue`.

        Example:
            >>> fit.anova().loc["spray"]
        """
        return terms.ratio_tests(self._fitted)

    def contrast(
        self, *combinations: Any, alpha: float = 0.05, component: str = "count"
    ) -> pd.DataFrame:
        """Linear combinations of one part's coefficients, with tests and intervals.

        Args:
            *combinations: Each is text such as "f[T.b] - f[T.c]", a dict of weights by coefficient,
                or a list of weights. A dict of those gives them labels.
            alpha: The share outside each interval.
            component: "count" for `params`, "zero" for `zero_params` or "dispersion" for
                `dispersion_params`.

        Returns:
            A row for each combination, with its estimate, test and interval, and its `rate_ratio`.
            The other parts give an `odds_ratio` or a `dispersion_ratio`.

        Example:
            >>> fit.contrast("spray[T.B] - spray[T.C]")
        """
        found = self._component(component)
        labels, weights, constants = read_combinations(combinations, found.coefficients.names)
        return hypotheses.contrasts(self._fitted, found, labels, weights, constants, alpha)

    def bootstrap(self, n: int, seed: Any = None, *, progress: bool | None = None) -> Bootstrap:
        """The parametric bootstrap: refits to responses that are simulated from the fit.

        Args:
            n: The number of replicates. They run on the fit's threads.
            seed: For the draws.
            progress: Whether to show a bar; by default, as for the fit.

        Returns:
            The replicates' estimates, with `bse`, `conf_int()` and `sd_conf_int()`.

        Example:
            >>> fit.bootstrap(200, seed=1).conf_int()
        """
        check_repeats(n)
        return bootstrap(self._fitted, n, read_seed(seed), progress)

    @property
    def zero_params(self) -> pd.Series[float] | None:
        """Coefficients of the logit of a structural zero, or of any zero under a hurdle; None
        without a zero part."""
        return self._params_of(Role.ZERO)

    @property
    def dispersion_params(self) -> pd.Series[float] | None:
        """Coefficients of the log of alpha, phi or the row effect's sd; None without a formula."""
        return self._params_of(Role.DISPERSION)

    @property
    def sd(self) -> pd.Series[float]:
        """Standard deviations of random effects; the row effect's is `sd["olre"]`, unless it has
        predictors. That of (1 | g) in the zero part is `sd["zero: g"]`."""
        return _series(self._fitted.sd, self._fitted.layout.sd_names)

    @property
    def rho(self) -> pd.Series[float]:
        """For each ar1(), the correlation over one step; for each bym(), the spatial share of the
        variance. It is NaN where the term's sd is 0."""
        parts = self._fitted.layout.with_rho
        return pd.Series({p.grouping.name: self._fitted.rho(p) for p in parts}, dtype=float)

    @property
    def edf(self) -> pd.Series[float]:
        """Each smooth curve's effective degrees of freedom: 1 for a line, and at most k - 1."""
        return pd.Series(curves.effective_df(self._fitted), dtype=float)

    @property
    def corr(self) -> dict[str, pd.DataFrame]:
        """For each grouping factor, the correlations of its effects."""
        return tables.correlations(self._fitted)

    @property
    def random_effects(self) -> dict[str, pd.DataFrame]:
        """For each grouping factor, its clusters' modes and their conditional standard errors."""
        return tables.random_effects(self._fitted)

    @property
    def dispersion(self) -> float | None:
        """The alpha or phi of the family's variance; None for "olre" and "poisson", and if the
        dispersion has predictors."""
        return self._fitted.dispersion

    @property
    def llf(self) -> float:
        """The log-likelihood, with every constant and no penalty; NaN for quasi-Poisson."""
        return self._fitted.llf

    @property
    def aic(self) -> float:
        """Akaike's information criterion, from `llf`; lower is better."""
        return self._fitted.aic

    @property
    def bic(self) -> float:
        """The Bayesian information criterion, from `llf`; lower is better."""
        return self._fitted.bic

    @property
    def nobs(self) -> int:
        """The rows used, each counted as often as its frequency weight."""
        return self._fitted.nobs

    @property
    def df_resid(self) -> int:
        """Rows minus fixed effects."""
        return self._fitted.df_resid

    @property
    def pearson_chi2(self) -> float:
        """Pearson's statistic, given the clusters' modes and with the family's own variance."""
        return self._fitted.statistics.pearson_chi2

    @property
    def deviance(self) -> float:
        """The deviance, given the clusters' modes."""
        return self._fitted.statistics.deviance

    @cached_property
    def _count(self) -> coefficients.Coefficients:
        return coefficients.count_coefficients(self._fitted)

    @cached_property
    def _of_means(self) -> coefficients.Coefficients:
        return mean_coefficients(self._fitted)

    def _component(self, name: str) -> Component:
        return Component.of(self._fitted, read_component(name))

    def _params_of(self, role: Role) -> pd.Series[float] | None:
        if role not in self._fitted.encoding.other_formulas:
            return None
        found = Component.of(self._fitted, role).coefficients
        return _series(found.values, found.names)


def _limits(values: Floats, names: Sequence[str]) -> pd.DataFrame:
    return pd.DataFrame(values, list(names), ["lower", "upper"])


def _series(values: Floats, names: Sequence[str]) -> pd.Series[float]:
    return pd.Series(np.array(values), index=list(names), copy=False)
