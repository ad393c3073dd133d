"""Seeded random fitting problems, and what must hold of their fits."""

import warnings
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

import countmix as cm
from countmix import _core
from countmix.estimation.theta import pack_theta
from support.simulate import draw_counts

FAMILIES = ("poisson", "olre", "nb2", "nb1", "genpoisson")
STRUCTURES = {
    "none": (),
    "intercept": ("(1 | g)",),
    "nested": ("(1 | g)", "(1 | outer)"),
    "crossed": ("(1 | g)", "(1 | h)"),
    "slope": ("(1 + x | g)",),
    "uncorrelated": ("(1 | g)", "(0 + x | g)"),
}
SHARES = (0.35, 0.3, 0.09, 0.1, 0.1, 0.06)
SLACK = 1e-5  # in log-likelihood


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


def draw_problem(seed):
    """Half the problems are fitted with a family, or a structure, that did not make the data."""
    rng = np.random.default_rng(seed)
    rows = int(np.exp(np.log(8) + np.log(5000 / 8) * rng.beta(1, 1.7)))
    wrong = rng.random() < 0.5

    def spread():
        return rng.choice([0, rng.uniform(0, 1), rng.uniform(0, 3)], p=[0.2, 0.55, 0.25])

    def draw_model():
        return rng.choice(FAMILIES), rng.choice(list(STRUCTURES), p=SHARES), rng.random() < 0.15

    family, structure, inflated = draw_model()
    levels = max(4, int(rows / np.exp(rng.uniform(np.log(2), np.log(50)))))
    g, h = rng.permutation(rows) % levels, rng.permutation(rows) % max(3, levels // 3)
    outer, x, f = g % max(2, levels // 4), rng.normal(size=rows), rng.permutation(rows) % 3
    sd = {"g": spread(), "outer": spread(), "h": spread(), "g: x": spread() / 2, "olre": spread()}
    effects = {
        "(1 | g)": rng.normal(0, sd["g"], levels)[g],
        "(0 + x | g)": rng.normal(0, sd["g: x"], levels)[g] * x,
        "(1 | outer)": rng.normal(0, sd["outer"], levels)[outer],
        "(1 | h)": rng.normal(0, sd["h"], levels)[h],
    }
    effects["(1 + x | g)"] = effects["(1 | g)"] + effects["(0 + x | g)"]
    slopes = rng.normal(0, 0.4, 3) * [1, rows > 20, rows > 20]
    eta = (
        slopes[0] * x + np.append(0, slopes[1:])[f] + sum(effects[t] for t in STRUCTURES[structure])
    )
    eta = eta + rng.normal(0, sd["olre"], rows) * (family == "olre")
    mean = np.exp(rng.uniform(np.log(max(0.01, 3 / rows)), np.log(1e5)))
    intercept = np.log(mean / np.exp(eta).mean())
    excess = np.expm1(min(sd["olre"], 1.5) ** 2)
    dispersion = {"nb1": excess * mean, "genpoisson": (np.sqrt(1 + excess * mean) - 1) / mean}.get(
        family, excess
    )
    dispersion = (
        min(dispersion, 30 / np.exp(eta + intercept).max())
        if family == "genpoisson"
        else dispersion
    )
    y = draw_counts(
        rng, family if dispersion > 0 else "poisson", np.exp(eta + intercept), dispersion
    )
    share = rng.uniform(0.05, 0.6) * inflated
    y = y * (rng.random(rows) >= share)
    y[0] += not y.any()
    data = pd.DataFrame(
        {"y": y, "x": x, "f": np.array(list("abc"))[f], "g": g, "h": h, "outer": outer}
    )

    made_by = family
    if wrong:
        family, structure, inflated = draw_model()
    truth = {
        "params": [intercept, *slopes[: 3 if rows > 20 else 1]],
        "sd": sd,
        "dispersion": dispersion if family == made_by else 0.5 / np.sqrt(mean),
        "zero": np.log(max(share, 0.02) / (1 - share)),
    }
    method = rng.choice(["auto", "laplace"], p=[0.75, 0.25])
    fixed = "y ~ x + f" if rows > 20 else "y ~ x"
    return Problem(
        data, fixed, STRUCTURES[structure], str(family), bool(inflated), str(method), truth
    )


def restart_from_truth(problem, fit):
    """The maximum that a plain ascent reaches from the parameters that made the data."""
    fitted, truth = fit._fitted, problem.truth
    theta = pack_theta(
        fitted.family,
        fitted.sample,
        truth["params"],
        [truth["sd"][name] for name in fit.sd.index],
        None if fit.dispersion is None else truth["dispersion"],
        {"g": np.eye(2)} if "(1 + x | g)" in problem.terms else None,
        [truth["zero"]] if problem.inflated else None,
    )
    value, converged = _core.climb(fitted.sample.core_rows(1), fitted.integration.core(), theta, 1)
    return value if converged else -np.inf


def fresh_loglik(fit):
    """The likelihood at the estimates, without the modes that the search had reached."""
    rows, theta = fit._fitted.core_model()
    return _core.loglik(rows, fit._fitted.integration.core(), theta, 1)


def examine(problem, slack=SLACK):
    """The fit's status, and a list of what is wrong with it."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", cm.FitWarning)
        fit = problem.model().fit()
        faults = []
        if fit.converged and not np.isfinite([fit.llf, *fit.params, *fit.bse, *fit.sd]).all():
            faults.append("not finite")
        if fit.status == "not_converged":
            return fit.status, faults
        slack += 1e-10 * abs(fit.llf)
        if fit.converged and not abs(fresh_loglik(fit) - fit.llf) < 10 * slack:
            faults.append("not reproduced")
        # Laplace and quadrature are different scales, so only like is compared with like.
        approximate = "laplace" in fit.method
        for smaller in problem.nested():
            other = smaller.model().fit()
            alike = other.method == "none" or ("laplace" in other.method) == approximate
            if alike and other.status != "not_converged" and other.llf > fit.llf + slack:
                faults.append("below a nested model")
        if restart_from_truth(problem, fit) > fit.llf + slack:
            faults.append("below a restart")
    return fit.status, faults
