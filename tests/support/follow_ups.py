"""What must hold of everything that follows a fit: profiles, checks, predictions, the bootstrap.

Each function returns a list of what is wrong. None of them may raise, whatever the fit's status.
"""

import warnings

import numpy as np
from scipy import stats

import countmix as cm

CRITICAL = stats.chi2.ppf(0.95, 1)
DEVIANCE_SLACK = 0.02
REPLICATES = 3
MEAN_KINDS = ("conditional", "marginal", "typical")


def profiles(problem, fit):
    """A limit may be infinite, but it is NaN only where the estimate is.

    The limits are checked against the large-sample critical value, so the fit is made again.
    """
    fit = problem.fit("asymptotic")
    coefficients, sds = fit.conf_int(method="profile"), fit.sd_conf_int()
    intervals = [*zip(fit.params, coefficients.to_numpy(), strict=True)]
    intervals += zip(fit.sd, sds.to_numpy(), strict=True)
    if fit.dispersion is not None:
        intervals.append((fit.dispersion, fit.dispersion_conf_int()))
    if fit.status == "not_converged" or fit.params.isna().any():
        return []
    faults = []
    if not all(lower <= estimate <= upper for estimate, (lower, upper) in intervals):
        faults.append("no profile limit")
    finite = [limit for limit in coefficients.loc["x"] if np.isfinite(limit)]
    if not all(is_on_the_profile(problem, fit, limit) for limit in finite):
        faults.append("limit not confirmed")
    return faults


def is_on_the_profile(problem, fit, slope):
    """Whether a fit with the slope of x held by an offset is rejected.

    A refit that ends lower than the profile did has only missed a maximum. But where the
    likelihood is smooth and has just one, the two must agree.
    """
    held = problem.with_slope_held(slope).fit()
    if held.status == "not_converged":
        return True
    deviance = 2 * (fit.llf - held.llf)
    one_maximum = problem.is_basic and problem.family != "genpoisson" and not problem.inflated
    if one_maximum and "laplace" not in fit.method:
        return abs(deviance - CRITICAL) < DEVIANCE_SLACK
    return deviance > CRITICAL - DEVIANCE_SLACK


def checks(problem, fit):
    table = fit.check(0).table
    whole = table.pvalue.dropna().between(0, 1).all() and table.finding.str.endswith(".").all()
    tested = table.verdict != "not tested"
    has_numbers = not fit.converged or table.statistic[tested].notna().all()
    return [] if whole and has_numbers else ["check"]


def predictions(problem, fit):
    """For the training rows, and for a few rows given as new data, one of a new cluster."""
    new = problem.data.head(4).reset_index(drop=True)
    if "g" in new:
        new["g"] = new.g.astype(int).mask(new.index == 0, -1)
    sound = True
    for kind in MEAN_KINDS + ("zero",) * (problem.inflated or problem.hurdle):
        sound &= (fit.predict(kind=kind) >= 0).all()
        for of in ("mean",) if kind == "zero" else ("mean", "count"):
            found = fit.predict_interval(new, kind=kind, of=of)
            sound &= (found["mean"] >= 0).all() and (found.lower <= found.upper).all()
    return [] if sound or not fit.converged else ["prediction"]


def bootstrap(problem, fit):
    """A replicate has estimates if and only if its status says so."""
    found = fit.bootstrap(REPLICATES, seed=0)
    estimates = found.params.join(found.sd)
    converged = found.status.isin(["converged", "boundary"])
    failed = ~converged & (found.status != "separation")
    sound = np.isfinite(estimates[converged]).all(axis=None) and estimates[failed].isna().all(
        axis=None
    )
    return [] if sound else ["bootstrap"]


FOLLOW_UPS = (profiles, checks, predictions, bootstrap)


def follow_up(step, problem, fit):
    """A fit that failed may refuse with a `DataError`, which names the cause."""
    with warnings.catch_warnings(action="ignore", category=cm.FitWarning):
        try:
            return step(problem, fit)
        except cm.DataError:
            if fit.converged:
                raise
            return []
