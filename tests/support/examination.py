"""A fitting problem whose true parameters are known, and what must hold of its fit."""

import warnings
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

import countmix as cm
from countmix import _core
from countmix.formula.parts import Role
from countmix.model.theta import pack_theta

SLACK = 1e-5  # in log-likelihood
RESTART_FAILED = "restart failed"


@dataclass(frozen=True)
class Problem:
    data: pd.DataFrame
    fixed: str
    terms: tuple
    family: str
    inflated: bool
    method: str
    truth: dict

    @property
    def formula(self):
        return " + ".join([self.fixed, *self.terms])

    def model(self):
        zero = "1" if self.inflated else None
        options = {"zero_inflation": zero, "method": self.method, "threads": 1, "progress": False}
        return cm.Model(self.formula, self.data, self.family, **options)

    def nested(self):
        """The problems with one part fewer."""
        if self.family != "poisson":
            yield replace(self, family="poisson")
        if self.inflated:
            yield replace(self, inflated=False)
        for term in self.terms:
            rest = [other for other in self.terms if other != term]
            yield replace(self, terms=("(1 | g)",) if term == "(1 + x | g)" else tuple(rest))

    def with_slope_held(self, slope):
        """The slope of x moves into the offset."""
        fixed = self.fixed.replace("~ x", "~ offset(held)")
        return replace(self, data=self.data.assign(held=slope * self.data.x), fixed=fixed)

    def fit(self):
        with warnings.catch_warnings(action="ignore", category=cm.FitWarning):
            return self.model().fit()


def examine(problem, fit, slack=SLACK):
    """A list of what is wrong with the fit. One that did not converge claims nothing."""
    if fit.status == "not_converged":
        return []
    faults = []
    slack += 1e-10 * abs(fit.llf)
    if fit.converged and not np.isfinite([fit.llf, *fit.params, *fit.bse, *fit.sd]).all():
        faults.append("not finite")
    if fit.converged and not abs(fresh_loglik(fit) - fit.llf) < 10 * slack:
        faults.append("not reproduced")
    if best_nested_loglik(problem, fit) > fit.llf + slack:
        faults.append("below a nested model")
    height, converged = restart_from_truth(problem, fit)
    if height > fit.llf + slack:
        faults.append("below a restart")
    elif not converged:
        faults.append(RESTART_FAILED)
    return faults


def fresh_loglik(fit):
    """The likelihood at the estimates, without the modes that the search had reached."""
    fitted = fit._fitted
    return fitted.posterior.model.loglik_under(fitted.family.core, fitted.phi, 1)


def best_nested_loglik(problem, fit):
    """Laplace and quadrature are different scales, so only like is compared with like."""
    best = -np.inf
    for smaller in problem.nested():
        other = smaller.fit()
        alike = other.method == "none" or ("laplace" in other.method) == ("laplace" in fit.method)
        if alike and other.status != "not_converged":
            best = max(best, other.llf)
    return best


def restart_from_truth(problem, fit):
    """The height that a plain ascent reaches from the true parameters, and whether it converged.

    An ascent that fails is tried again from halfway to the estimates. Its height still counts,
    except under the Laplace approximation, where it may have been climbing a pole.
    """
    fitted, truth = fit._fitted, problem.truth
    theta = pack_theta(
        fitted.family,
        fitted.sample,
        {Role.COUNT: truth["params"], Role.ZERO: [truth["zero"]] if problem.inflated else None},
        [truth["sd"][name] for name in fit.sd.index],
        None if fit.dispersion is None else truth["dispersion"],
        {"g": np.eye(2)} if "(1 + x | g)" in problem.terms else None,
    )
    rows, settings, highest = fitted.sample.core_rows(1), fitted.integration.core(), -np.inf
    for start in (theta, (theta + fitted.estimates.theta) / 2):
        height, converged = _core.climb(rows, settings, start, 1)
        if converged or "laplace" not in fit.method:
            highest = max(highest, height)
        if converged:
            return highest, True
    return highest, False
