"""Both solvers against dense NumPy, for H = I + (Z Lambda)' W (Z Lambda)."""

from dataclasses import dataclass, replace
from functools import cache, cached_property

import numpy as np
import pytest
from scipy import sparse

from countmix import _core
from support import crossings
from support.crossings import solver
from support.problem import Factor, intercept

SOLVERS = ["direct", "iterative"]


@dataclass(frozen=True)
class System:
    """The first factor has the most effects, and its codes are sorted."""

    factors: list
    weights: np.ndarray
    """The count part's, the link between the parts, and the zero part's, by rows."""

    @cached_property
    def slots(self):
        """Rows by effects: the entries of u, and the loadings. Then each effect's role."""
        entries, first = [], 0
        for factor in self.factors:
            width = factor.effects.shape[1]
            entries.append(first + width * factor.codes[:, None] + np.arange(width))
            first += width * factor.levels
        roles = [factor.role for factor in self.factors for _ in factor.effects.T]
        return np.hstack(entries), np.hstack([f.loadings for f in self.factors]), np.array(roles)

    @property
    def size(self):
        return self.slots[0].max() + 1

    def row_matrices(self, weights):
        _, loadings, roles = self.slots
        return weights.T[:, roles[:, None] + roles] * loadings[:, :, None] * loadings[:, None, :]

    def dense(self):
        entries = self.slots[0]
        rows, columns = np.broadcast_arrays(entries[:, :, None], entries[:, None, :])
        terms = self.row_matrices(self.weights).ravel(), (rows.ravel(), columns.ravel())
        return np.eye(self.size) + sparse.coo_array(terms).toarray()

    def at_rows(self, matrix):
        entries = self.slots[0]
        return matrix[entries[:, :, None], entries[:, None, :]]

    def algebra(self, right=None, *, tolerance=1e-10, threads=1, earlier=()):
        ones = np.ones((1, self.weights.shape[1]))
        part = _core.Design(ones, [], [0]), None
        groupings = [factor.for_core() for factor in self.factors]
        rows = _core.Rows(ones[0], (part, part, None), None, groupings, 1)
        lambdas = [np.array(factor.roots[0], dtype=float) for factor in self.factors]
        right = np.ones((self.size, 1)) if right is None else right
        weights = [list(each) for each in (*earlier, self.weights)]
        return _core.precision_algebra(rows, lambdas, weights, right, tolerance, threads)

    def covariances(self, found):
        width = self.slots[0].shape[1]
        return found.covariances.T.reshape(-1, width, width)


def system_of(rng, *factors):
    order = np.argsort(factors[0].codes, kind="stable")
    factors = [replace(f, codes=f.codes[order], effects=f.effects[order]) for f in factors]
    count, zero = rng.gamma(2, 1, (2, len(order)))
    link = rng.uniform(-0.5, 0.5, len(order)) * np.sqrt(count * zero)
    return System(factors, np.array([count, link, zero]))


def slopes(rng, codes, width=2):
    effects = np.column_stack([np.ones(len(codes)), rng.normal(0.5, 1, (len(codes), width - 1))])
    root = 0.5 * np.eye(width) + np.tril(rng.uniform(-0.2, 0.2, (width, width)), -1)
    return Factor(codes, effects, [root])


def structures(rng, a, b):
    rows = len(a)
    plain = [intercept(a, 0.8), intercept(b, 0.6)]
    small = intercept(rng.integers(5, size=rows), 0.4)
    return {
        "intercepts": plain,
        "leading_slopes": [slopes(rng, a), plain[1]],
        "both_slopes": [slopes(rng, a, 3), slopes(rng, b)],
        "both_parts": [*plain, intercept(a, 0.7, role=1), intercept(b, 0.5, role=1)],
        "zero_part_alone": [plain[0], intercept(b, 0.7, role=1)],
        "small_factors": [*plain, small, slopes(rng, rng.integers(3, size=rows))],
        "nested": [*plain, intercept(a // 2, 0.5), intercept(a // 4, 0.3), small],
        "third_factor": [*plain, intercept(rng.integers(70, size=rows), 0.5)],
    }


def tree(rng, rows, levels):
    """Each new level is tied to one earlier level of the other factor, by one row or more."""
    new = np.arange(1, levels)
    a = np.r_[np.arange(4 * levels), 4 * rng.integers(new)]
    b = np.r_[np.arange(4 * levels) // 4, new]
    chosen = np.r_[np.arange(len(a)), rng.integers(len(a), size=rows - len(a))]
    return a[chosen], b[chosen]


@cache
def system(name, layout=crossings.at_random, rows=2400, levels=150):
    rng = np.random.default_rng(3)
    a, b = layout(rng, rows, levels)
    if a.max() < b.max():
        a, b = b, a
    return system_of(rng, *structures(rng, a, b)[name])


NAMES = list(structures(np.random.default_rng(0), np.arange(9), np.arange(9)))


def assert_exact(problem, found):
    matrix = problem.dense()
    inverse = np.linalg.inv(matrix)
    assert found.log_determinant == pytest.approx(np.linalg.slogdet(matrix)[1], rel=1e-11)
    np.testing.assert_allclose(problem.covariances(found), problem.at_rows(inverse), atol=1e-8)


@pytest.mark.parametrize("name", NAMES)
def test_the_direct_solver_is_exact(name):
    with solver("direct"):
        assert_exact(system(name), system(name).algebra())


@pytest.mark.parametrize("name", [name for name in NAMES if name not in ("nested", "third_factor")])
def test_the_iterative_solver_is_exact_without_loops(name):
    problem = system(name, tree, 600, 40)
    with solver("iterative"):
        assert_exact(problem, problem.algebra())


def test_the_iterative_solver_is_exact_for_nested_factors_beside_a_small_one():
    rng = np.random.default_rng(0)
    a = rng.integers(400, size=1500)
    nested = [slopes(rng, a), intercept(a // 2, 0.5), intercept(a // 4, 0.7)]
    problem = system_of(rng, *nested, intercept(rng.integers(7, size=len(a)), 0.4))
    with solver("iterative"):
        assert_exact(problem, problem.algebra())


@pytest.mark.parametrize("kind", SOLVERS)
@pytest.mark.parametrize("name", NAMES)
def test_solves(name, kind):
    problem = system(name)
    right = np.random.default_rng(0).normal(size=(problem.size, 9)) * np.logspace(-8, 8, 9)
    right[:, 2] = 0
    with solver(kind):
        found = problem.algebra(right)
    assert found.iterative == (kind == "iterative")
    errors = np.abs(problem.dense() @ found.solutions - right).max(axis=0)
    assert (errors <= 1e-8 * np.abs(right).max(axis=0)).all()


@pytest.mark.parametrize("tolerance", [1e-2, 1e-5])
def test_a_loose_solve_stops_near_its_tolerance(tolerance):
    problem = system("intercepts")
    matrix, right = problem.dense(), np.random.default_rng(0).normal(size=problem.size)
    exact = np.linalg.solve(matrix, right)
    with solver("iterative"):
        error = problem.algebra(right[:, None], tolerance=tolerance).solutions[:, 0] - exact
    assert tolerance / 100 < np.sqrt(error @ matrix @ error / (exact @ right)) < 5 * tolerance


@pytest.mark.parametrize("layout", [crossings.at_random, crossings.communities])
@pytest.mark.parametrize("name", NAMES)
def test_iterative_covariances_are_the_derivatives_of_the_determinant(name, layout):
    problem, rng, step = system(name, layout), np.random.default_rng(1), 1e-5
    direction = rng.normal(size=problem.weights.shape)
    with solver("iterative"):
        covariances = problem.covariances(problem.algebra())
        up, down = (
            replace(problem, weights=problem.weights + h * direction).algebra().log_determinant
            for h in (step, -step)
        )
    slope = np.sum(covariances * problem.row_matrices(direction))
    assert slope == pytest.approx((up - down) / (2 * step), abs=2e-6)


@pytest.mark.parametrize("kind", SOLVERS)
@pytest.mark.parametrize("name", NAMES)
def test_variances_and_diagonal_blocks_agree_with_the_rows_covariances(name, kind):
    problem = system(name, crossings.communities)
    with solver(kind):
        found = problem.algebra()
    covariances, (entries, loadings, roles) = problem.covariances(found), problem.slots
    same_role = covariances * (roles[:, None] == roles)
    shares = np.einsum("is,ist,it->is", loadings, same_role, loadings)
    np.testing.assert_allclose(found.variances, shares, atol=1e-12)
    first = 0
    for factor in problem.factors:
        own = slice(first, first := first + factor.effects.shape[1])
        blocks = found.diagonal_blocks.T[entries[:, own], : factor.effects.shape[1]]
        np.testing.assert_allclose(blocks, covariances[:, own, own], atol=1e-9)


@pytest.mark.parametrize("layout", ["at_random", "power_law", "communities", "loyal"])
def test_iterative_errors_of_effects_are_close_to_the_exact_ones(layout):
    problem = system("intercepts", getattr(crossings, layout), 4000, 200)
    exact = np.diag(np.linalg.inv(problem.dense()))
    with solver("iterative"):
        found = problem.algebra().diagonal_blocks[0]
    off = np.abs(np.sqrt(found / exact) - 1)
    assert np.quantile(off, 0.95) < 0.02
    assert off.max() < 0.05


@pytest.mark.parametrize("levels", [5, 100])
def test_a_smaller_factor_without_variance_changes_nothing(levels):
    two = system("intercepts")
    idle = intercept(np.random.default_rng(0).integers(levels, size=two.weights.shape[1]), 0)
    with solver("iterative"):
        found = replace(two, factors=[*two.factors, idle]).algebra()
        assert found.log_determinant == pytest.approx(two.algebra().log_determinant, rel=1e-12)


@pytest.mark.parametrize("name", NAMES)
def test_earlier_weights_leave_no_trace(name):
    problem = system(name)
    earlier = [problem.weights * 30, -problem.weights, problem.weights * 1.001]
    with solver("iterative"):
        cold, warm = problem.algebra(), problem.algebra(earlier=earlier)
    assert warm.log_determinant == pytest.approx(cold.log_determinant, rel=1e-13)
    np.testing.assert_allclose(warm.covariances, cold.covariances, atol=1e-9)


@pytest.mark.parametrize("kind", SOLVERS)
@pytest.mark.parametrize("name", ["intercepts", "both_slopes", "small_factors"])
@pytest.mark.parametrize("margin", [0.5, 0.97, 1.03, 5])
def test_factor_says_whether_negative_weights_leave_it_positive(name, kind, margin):
    problem = system(name)
    signed = replace(problem, weights=problem.weights - 1.8)
    limit = -1 / (np.linalg.eigvalsh(signed.dense())[0] - 1)
    with solver(kind):
        found = replace(signed, weights=margin * limit * signed.weights).algebra()
    assert found.positive == (margin < 1)
    assert margin > 0.5 or np.isfinite(found.log_determinant)


@pytest.mark.parametrize("name", ["intercepts", "both_parts", "nested"])
def test_iterative_bits_do_not_depend_on_the_threads(name):
    problem = system(name, crossings.communities, 40_000, 2000)
    right = np.random.default_rng(0).normal(size=(problem.size, 5))
    with solver("iterative"):
        alone, shared = (problem.algebra(right, threads=threads) for threads in (1, 3))
    assert np.isfinite(alone.log_determinant)
    for part in ("log_determinant", "solutions", "variances", "diagonal_blocks"):
        np.testing.assert_array_equal(getattr(shared, part), getattr(alone, part))


@pytest.mark.parametrize(
    ("layout", "levels", "iterative"),
    [("at_random", 300, False), ("at_random", 3000, True), ("band", 20_000, False)],
)
def test_the_direct_solver_is_chosen_wherever_it_is_cheap(layout, levels, iterative):
    problem = system("intercepts", getattr(crossings, layout), 10 * levels, levels)
    assert problem.algebra().iterative == iterative


def test_what_cannot_fit_in_memory_is_refused():
    rows = 6_000_000
    zeros, codes = np.zeros(rows), np.zeros(rows, dtype=np.int32)
    groupings = [_core.Grouping(codes, 1, [(None, 0)], 0)] * 32
    part = _core.Design(zeros[None], [], [0]), None
    held = _core.Rows(zeros, (part, None, None), None, groupings, 1)
    with pytest.raises(_core.TooLarge, match=r"32 random effects in each of 6000000 rows.*\d GB"):
        _core.precision_algebra(held, [], [], np.ones((32, 1)), 0, 1)
