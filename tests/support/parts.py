"""Models with a zero part, truncation or a dispersion formula, drawn without the package."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from support.densities import log_pmf
from support.simulate import draw_counts

COMPOIS_COUNTS = np.arange(80.0)


@dataclass(frozen=True)
class Truth:
    """The linear predictors are expressions in the columns of `support.simulate.simulate`, and in
    `u` and `v`, which are independent standard normal effects of `g`."""

    family: str
    eta: str = "1 + 0.3 * x1"
    parameter: str = "0.5"
    """As the core has it: the row effect's variance, alpha, phi or nu."""
    zeta: str | None = None
    truncates: bool = False

    def __call__(self, data, rng):
        """The column of counts, as `support.faults.Case.change` gives it."""
        u, v = rng.standard_normal((2, data.g.max() + 1))
        columns = data.assign(u=u[data.g], v=v[data.g])

        def values(expression):
            return np.zeros(len(data)) + np.asarray(columns.eval(expression))

        eta, parameter = values(self.eta), values(self.parameter)
        y = _draw(rng, self.family, eta, parameter)
        while self.truncates and (zeros := y == 0).any():
            y[zeros] = _draw(rng, self.family, eta[zeros], parameter[zeros])
        if self.zeta is not None:
            y[rng.random(len(y)) < expit(values(self.zeta))] = 0
        return {"y": y}


def _draw(rng, family, eta, parameter):
    if family == "olre":
        return rng.poisson(np.exp(rng.normal(eta, np.sqrt(parameter))))
    if family != "compois":
        return draw_counts(rng, family, np.exp(eta), parameter)
    cumulative = probabilities(family, parameter, COMPOIS_COUNTS, eta).cumsum(axis=0)
    return (cumulative < rng.random(len(eta))).sum(axis=0)


def probabilities(family, parameter, counts, eta):
    """The family's own, as counts by rows. Rows should share a few values of the parameter."""
    table = np.empty((len(counts), len(eta)))
    for value in np.unique(parameter):
        rows = parameter == value
        table[:, rows] = np.exp(log_pmf(family, value, counts[:, None], eta[rows]))
    return table
