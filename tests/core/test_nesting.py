"""The recursion over nested intercepts, against sums over fixed grids and finite differences."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import logsumexp, roots_hermitenorm

from countmix import _core
from support.densities import row_loglik
from support.derivatives import assert_derivatives_match
from support.nested import grid_loglik, nested_effects
from support.problem import FAMILIES, ROWS, WRAPPERS, intercept, make_problem

# The rows of `make_problem` in one tree of each depth. Some clusters have a single child or row.
INNER = np.repeat(np.arange(11), [1, 2, 3, 2, 3, 2, 2, 4, 1, 2, 2])
PARENTS = [np.array([0, 1, 1, 2, 2, 2, 3, 4, 4, 5, 5]), np.array([0, 0, 1, 2, 2, 3]), [0, 0, 0, 1]]


def deep_problem(family, sds, **options):
    """`sds` run from the outermost level."""
    codes = [INNER[np.random.default_rng(3).permutation(ROWS)]]
    for parents in PARENTS[: len(sds) - 1]:
        codes.insert(0, np.take(parents, codes[0]))
    factors = [intercept(level, sd) for level, sd in zip(codes, sds, strict=True)]
    return replace(make_problem(family, "independent", **options), factors=factors)


def made_sparse(problem):
    y = np.zeros(ROWS)
    y[:2] = 1, 2
    return replace(problem, y=y, weights=np.ones(ROWS), beta=np.array([-4, 0.3, 0.2, -0.3]))


def codes_and_sds(problem):
    return [f.codes for f in problem.factors], [f.roots[0][0][0] for f in problem.factors]


def on_one_grid(problem, grid):
    shifts = np.minimum(grid, 22)  # beyond this the likelihoods are level, or nil
    rows = problem.weights * row_loglik(problem, np.arange(ROWS), shifts[:, None])
    return grid_loglik(rows.T, *codes_and_sds(problem), grid)


def by_product_rule(problem, nodes):
    """A Gauss-Hermite rule for each level, with every combination of their nodes."""
    codes, sds = codes_and_sds(problem)

    def within(rows, depth, total):
        if depth == len(codes):
            return row_loglik(problem, rows, total[..., None]) @ problem.weights[rows]
        z, weights = roots_hermitenorm(nodes[depth])
        totals = total[..., None] + sds[depth] * z
        clusters = [rows[codes[depth][rows] == c] for c in np.unique(codes[depth][rows])]
        given = np.array([within(own, depth + 1, totals) for own in clusters])
        return logsumexp(given, b=weights / weights.sum(), axis=-1).sum(axis=0)

    return within(np.arange(ROWS), 0, np.zeros(()))


def every_model():
    for family, phi in FAMILIES.items():
        for wrapper in WRAPPERS:
            yield from ((family, wrapper, varies) for varies in {False, phi is not None})


@pytest.mark.parametrize(("family", "wrapper", "varies"), list(every_model()))
def test_every_model_is_exact(family, wrapper, varies):
    problem = deep_problem(family, [0.3, 0.2, 0.5], wrapper=wrapper, varies=varies)
    assert problem.loglik() == pytest.approx(on_one_grid(problem, np.arange(-4, 4, 0.08)), abs=1e-7)
    assert_derivatives_match(problem, problem.settings())


@pytest.mark.parametrize("family", ["poisson", "nb2", "nb1", "genpoisson"])
@pytest.mark.parametrize("inflated", [False, True], ids=["plain", "zi"])
@pytest.mark.parametrize("sds", [(3, 3, 3), (0.2, 3, 0.2), (3, 0.1, 1, 0.3), (0.12, 0.5, 0.14, 3)])
def test_sparse_counts_with_large_sds(family, inflated, sds):
    problem = made_sparse(deep_problem(family, sds, inflated=inflated))
    grid = np.arange(-38, 38, 0.1)
    assert problem.loglik() == pytest.approx(on_one_grid(problem, grid), abs=1e-7)


@pytest.mark.parametrize("family", ["poisson", "nb2"])
@pytest.mark.parametrize("sds", [(3, 3, 3), (3, 0.1, 1, 0.3), (0, 2, 0.01, 0)])
def test_derivatives_on_sparse_counts(family, sds):
    problem = made_sparse(deep_problem(family, sds))
    assert_derivatives_match(problem, problem.settings())


@pytest.mark.parametrize(("family", "inflated"), [("poisson", False), ("nb2", True)])
@pytest.mark.parametrize(
    "sds",
    [
        (0, 0.3, 0),
        (0.2, 0, 0.05),
        (1e-9, 1e-5, 0.4),
        (0.04, -0.06, 0.1),
        (0, 0, 0, 0),
        (0.02, 1e-3, 0.3, 0),
        (0.2, 0.05, 0, -0.03),
    ],
)
def test_sds_at_and_near_zero(family, inflated, sds):
    problem = deep_problem(family, sds, inflated=inflated)
    nodes = [80 if abs(sd) > 0.1 else 14 if abs(sd) > 1e-3 else 2 for sd in sds]
    assert problem.loglik() == pytest.approx(by_product_rule(problem, nodes), abs=1e-7)
    assert_derivatives_match(problem, problem.settings())


def normal_limit(problem):
    """The gradient and Hessian, in beta and the sds, where log y is normal with variance 1 / y."""
    codes, sds = codes_and_sds(problem)
    x = np.column_stack([np.ones(ROWS), problem.x, problem.level == 1, problem.level == 2])
    shared = [(level[:, None] == level).astype(float) for level in codes]
    covariance = np.diag(1 / (problem.weights * problem.y)) + np.tensordot(
        np.square(sds), shared, 1
    )
    precision = np.linalg.inv(covariance)
    pull = precision @ (np.log(problem.y) - problem.eta)
    in_variances = np.array([pull @ z @ pull - np.sum(precision * z) for z in shared]) / 2
    changes = [2 * sd * z for sd, z in zip(sds, shared, strict=True)]
    moves = np.column_stack([x, *(change @ pull for change in changes)])
    hessian = -moves.T @ precision @ moves
    traces = [[np.trace(precision @ a @ precision @ b) for a in changes] for b in changes]
    hessian[4:, 4:] += np.array(traces) / 2 + np.diag(2 * in_variances)
    return np.hstack([x.T @ pull, 2 * np.array(sds) * in_variances]), hessian


@pytest.mark.parametrize("wrapper", ["none", "truncated"])
@pytest.mark.parametrize("log_mean", [16, 22])
@pytest.mark.parametrize(
    "sds", [(0.5, 1, 0.3), (0.5, 0.3, 0), (1, 0, 1e-5), (0, 0.4, 0, 1e-3), (1e-4, 1e-6, 1e-4)]
)
def test_derivatives_at_huge_counts(wrapper, log_mean, sds):
    """The rows' Hessians and the variance of their scores cancel to many digits."""
    rng = np.random.default_rng(1)
    problem = deep_problem("poisson", sds, wrapper=wrapper)
    problem = replace(problem, beta=np.array([log_mean, 0.3, 0.2, -0.3]))
    means = np.exp(problem.eta + nested_effects(rng, *codes_and_sds(problem)))
    problem = replace(problem, y=rng.poisson(means).astype(float))
    _, gradient, hessian = _core.derivatives(problem.rows(), problem.settings(), problem.theta, 1)
    expected_gradient, expected_hessian = normal_limit(problem)
    scale = np.sqrt(np.abs(np.diag(expected_hessian)))
    assert_allclose((gradient - expected_gradient) / scale, 0, atol=3e-3)
    assert_allclose((hessian - expected_hessian) / np.outer(scale, scale), 0, atol=3e-3)


@pytest.mark.parametrize("seed", range(25))
def test_random_models_away_from_their_maximum(seed):
    """The first grids then miss the posterior, and whole clusters of zeros have two modes."""
    rng = np.random.default_rng(seed)
    family, wrapper = rng.choice(["poisson", "nb2", "genpoisson"]), rng.choice(WRAPPERS)
    sds = rng.choice([0.06, 0.14, 0.2, 0.5, 1, 2], rng.choice([3, 4]))
    problem = deep_problem(str(family), sds, wrapper=str(wrapper))
    y = problem.y * rng.choice([1, 5])
    if wrapper != "truncated":
        y *= (rng.random(INNER.max() + 1) > 0.3)[problem.factors[-1].codes]
    beta = problem.beta + np.array([rng.uniform(-3, 3), 0, 0, 0])
    problem = replace(problem, y=y, beta=beta, weights=problem.weights * rng.choice([1, 4]))
    grid = np.arange(-20, 20, 0.04)
    assert problem.loglik() == pytest.approx(on_one_grid(problem, grid), abs=1e-7)
