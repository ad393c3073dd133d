"""A small model with known parameters, in a form that both the core and the oracles can read."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import block_diag

from countmix import _core

# The family's own parameter; for "olre", the row effect's variance, and for "compois", nu.
FAMILIES = {
    "poisson": None,
    "olre": 0.3,
    "nb2": 0.4,
    "nb1": 0.7,
    "genpoisson": 0.15,
    "compois": 1.6,
}
LINK_POWERS = {"olre": 2, "compois": -1}  # of the quantity whose log a dispersion formula gives
WRAPPERS = ["none", "inflated", "truncated", "hurdle"]
ROWS = 24


@dataclass(frozen=True)
class Factor:
    """`effects` has a column an effect, and `roots` the Cholesky factor of each term."""

    codes: np.ndarray
    effects: np.ndarray
    roots: list
    role: int = 0
    """1 if the effects are in the zero part."""

    @property
    def levels(self):
        return int(self.codes.max()) + 1

    @property
    def loadings(self):
        """What each row gains from its level's independent standard normal effects."""
        return self.effects @ block_diag(*self.roots)

    def for_core(self):
        terms = [term for term, root in enumerate(self.roots) for _ in root]
        values = [None if (column == 1).all() else column.copy() for column in self.effects.T]
        effects = list(zip(values, terms, strict=True))
        return _core.Grouping(self.codes.astype(np.int32), self.levels, effects, self.role)


def intercept(codes, sd, role=0):
    return Factor(codes, np.ones((len(codes), 1)), [[[sd]]], role)


def _factors(structure, x):
    row = np.arange(ROWS)
    # Uneven clusters, one of them a single row; `middle` and `outer` contain them.
    inner = np.repeat(np.arange(8), [1, 2, 3, 5, 3, 4, 2, 4])
    middle, outer = inner // 2, inner // 4
    line = np.column_stack([np.ones(ROWS), x])
    correlated = Factor(middle, line, [[[0.6, 0], [-0.2, 0.35]]])
    three = [[0.6, 0, 0], [-0.2, 0.35, 0], [0.1, 0.15, 0.25]]
    return {
        "independent": [],
        "intercept": [intercept(inner, 0.7)],
        "slope_only": [Factor(middle, x[:, None], [[[0.4]]])],
        "nested": [intercept(inner, 0.5), intercept(middle, 0.6)],
        "slopes": [correlated],
        "uncorrelated_slopes": [Factor(middle, line, [[[0.6]], [[0.35]]])],
        "three_effects": [Factor(middle, np.column_stack([line, np.cos(row)]), [three])],
        "three_nested": [intercept(outer, 0.3), intercept(inner, 0.5), intercept(middle, 0.4)],
        "crossed": [intercept(inner, 0.5), intercept(row % 3, 0.4)],
        "three_crossed": [intercept(row % 3, 0.4), intercept(inner, 0.5), intercept(row % 5, 0.3)],
        "crossed_slopes": [intercept(row % 5, 0.4), correlated],
        "zero_only": [intercept(inner, 0.8, 1)],
        "both_parts": [intercept(inner, 0.5), intercept(inner, 0.8, 1)],
        "zero_within": [intercept(middle, 0.5), intercept(inner, 0.8, 1)],
        "zero_crossed": [correlated, intercept(row % 5, 0.7, 1), intercept(row % 3, 0.4)],
    }[structure]


QUADRATURE = ["intercept", "slope_only", "nested", "slopes", "uncorrelated_slopes"]
ZERO_QUADRATURE = ["zero_only", "both_parts", "zero_within"]
LAPLACE = [
    *QUADRATURE,
    "three_effects",
    "three_nested",
    "crossed",
    "three_crossed",
    "crossed_slopes",
]


@dataclass(frozen=True)
class Problem:
    """Each predictor has an intercept and `x`; the count part also has the factor `level`."""

    family: str
    phi: float | None
    y: np.ndarray
    x: np.ndarray
    level: np.ndarray
    offset: np.ndarray
    weights: np.ndarray
    factors: list
    beta: np.ndarray
    gamma: np.ndarray | None
    wrapper: str
    delta: np.ndarray | None = None
    """The coefficients of the dispersion's log; `phi` is then None."""

    @property
    def eta(self):
        by_level = np.array([0, *self.beta[2:]])
        return self.beta[0] + self.beta[1] * self.x + by_level[self.level] + self.offset

    @property
    def zeta(self):
        return None if self.gamma is None else self.gamma[0] + self.gamma[1] * self.x - self.offset

    @property
    def parameter(self):
        """The family's own, for each row."""
        if self.delta is None:
            return np.full(len(self.y), self.phi or 0.0)
        return np.exp(LINK_POWERS.get(self.family, 1) * (self.delta[0] + self.delta[1] * self.x))

    @property
    def theta(self):
        parts = [self.beta, self.gamma, self.delta, self.phi]
        for factor in self.factors:
            parts += [np.array(root)[np.tril_indices(len(root))] for root in factor.roots]
        return np.hstack([part for part in parts if part is not None])

    def rows(self):
        dense = np.array([np.ones_like(self.x), self.x])
        design = _core.Design(dense, [(self.level.astype(np.int32), 3)], [-1, 2, 3, 0, 1])
        zero = None if self.gamma is None else (_core.Design(dense, [], [0, 1]), -self.offset)
        dispersion = None if self.delta is None else (_core.Design(dense, [], [0, 1]), None)
        groupings = [factor.for_core() for factor in self.factors]
        return _core.Rows(
            self.y, ((design, self.offset), zero, dispersion), self.weights, groupings, 1
        )

    def settings(self, row_nodes=0, group_nodes=0, floored=False):
        return _core.Settings(self.family, row_nodes, group_nodes, floored, self.wrapper)

    def loglik(self, row_nodes=0, group_nodes=0, floored=False):
        settings = self.settings(row_nodes, group_nodes, floored)
        return _core.loglik(self.rows(), settings, self.theta, 1)


def make_problem(family, structure, inflated=False, *, wrapper=None, varies=False):
    """Shuffled rows with offsets, whole weights and a fair share of zeros."""
    rng = np.random.default_rng(7)
    x, order = rng.uniform(-1.5, 1.5, ROWS), rng.permutation(ROWS)
    factors = [
        Factor(f.codes[order], f.effects[order], f.roots, f.role) for f in _factors(structure, x)
    ]
    counts = rng.poisson(np.exp(0.5 + 0.4 * x[order] + rng.normal(0, 0.7, ROWS)))
    wrapper = wrapper or ("inflated" if inflated else "none")
    y = np.where(rng.random(ROWS) < 0.25, 0.0, counts)
    phi, power = FAMILIES[family], LINK_POWERS.get(family, 1)
    return Problem(
        family=family,
        phi=None if varies else phi,
        y=np.maximum(y, 1) if wrapper == "truncated" else y,
        x=x[order],
        level=rng.integers(3, size=ROWS),
        offset=rng.normal(0, 0.3, ROWS),
        weights=rng.choice([1.0, 1.0, 2.0, 3.0], ROWS),
        factors=factors,
        beta=np.array([0.4, 0.3, 0.2, -0.3]),
        gamma=np.array([-1.2, 0.4]) if wrapper in ("inflated", "hurdle") else None,
        wrapper=wrapper,
        delta=np.array([np.log(phi), 0.5]) / power if varies else None,
    )
