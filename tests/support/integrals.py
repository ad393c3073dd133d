"""Slow, obvious versions of each way to integrate out the random effects of a `Problem`."""

from dataclasses import replace
from itertools import product

import numpy as np
from scipy.special import logsumexp, roots_hermitenorm

from support.densities import normal_log_pdf, row_loglik


def _clusters(codes):
    return [np.flatnonzero(codes == level) for level in np.unique(codes)]


def _product_rule(nodes, log_weights, dimensions):
    picks = np.array(list(product(range(len(nodes)), repeat=dimensions)))
    return nodes[picks], log_weights[picks].sum(axis=1)


def _cluster_loglik(problem, rows, shift):
    return row_loglik(problem, rows, shift) @ problem.weights[rows]


def brute_force(problem, step, reach=7):
    """A fixed grid over the effects of one factor, or of two nested ones (the inner first)."""
    z = np.arange(-reach, reach + step, step)
    log_weights = normal_log_pdf(z) + np.log(step)
    if len(problem.factors) == 1:
        (factor,) = problem.factors
        nodes, log_weights = _product_rule(z, log_weights, factor.effects.shape[1])
        return sum(
            logsumexp(_cluster_loglik(problem, rows, nodes @ factor.loadings[rows].T) + log_weights)
            for rows in _clusters(factor.codes)
        )
    inner, outer = problem.factors
    given_outer = np.zeros((outer.levels, len(z)))
    for rows in _clusters(inner.codes):
        shift = z[:, None, None] * outer.loadings[rows, 0] + z[:, None] * inner.loadings[rows, 0]
        on_grid = _cluster_loglik(problem, rows, shift) + log_weights
        given_outer[outer.codes[rows[0]]] += logsumexp(on_grid, axis=1)
    return logsumexp(given_outer + log_weights, axis=1).sum()


def _row_derivatives(problem, rows, shift, h=0.01):
    around = row_loglik(problem, rows, shift + h * np.arange(-2, 3)[:, None])
    slope = np.array([1, -8, 0, 8, -1]) @ around / (12 * h)
    return slope, np.array([-1, 16, -30, 16, -1]) @ around / (12 * h**2)


def _mode(problem, rows, weights, loadings):
    """The mode of standard normal effects with these loadings, and the observed curvature there."""

    def log_posterior(u):
        return row_loglik(problem, rows, loadings @ u) @ weights - u @ u / 2

    u = np.zeros(loadings.shape[1])
    for _ in range(200):
        slope, bend = _row_derivatives(problem, rows, loadings @ u)
        gradient = loadings.T @ (weights * slope) - u
        if np.abs(gradient).max() < 1e-7:
            curvature = np.eye(len(u)) - loadings.T * (weights * bend) @ loadings
            return u + np.linalg.solve(curvature, gradient), curvature
        ascent = np.eye(len(u)) + loadings.T * (weights * np.maximum(-bend, 0)) @ loadings
        step = np.linalg.solve(ascent, gradient)
        while log_posterior(u + step) < log_posterior(u) - 1e-10:
            step /= 2
        u = u + step
    raise AssertionError("the oracle found no mode")


def _adaptive_rule(problem, rows, weights, loadings, nodes):
    mode, curvature = _mode(problem, rows, weights, loadings)
    root = np.linalg.cholesky(np.linalg.inv(curvature))
    z, w = roots_hermitenorm(nodes)
    z, log_weights = _product_rule(z, np.log(w) + z**2 / 2, len(mode))
    u = mode + z @ root.T
    log_joint = row_loglik(problem, rows, u @ loadings.T) @ weights + normal_log_pdf(u).sum(axis=1)
    return logsumexp(log_joint + log_weights) + np.log(np.diag(root)).sum()


def gauss_hermite(problem, nodes):
    """Adaptive quadrature over the clusters of one factor."""
    (factor,) = problem.factors
    return sum(
        _adaptive_rule(problem, rows, problem.weights[rows], factor.loadings[rows], nodes)
        for rows in _clusters(factor.codes)
    )


def row_gauss_hermite(problem, nodes):
    """Adaptive quadrature over each row's own effect."""
    poisson, loading = replace(problem, family="poisson"), np.sqrt([[problem.phi]])
    return sum(
        weight * _adaptive_rule(poisson, [row], np.ones(1), loading, nodes)
        for row, weight in enumerate(problem.weights)
    )


def dense_laplace(problem, joint=False, floored=False):
    """Laplace over every effect at once, with indicator matrices and with weighted rows repeated.

    With `joint`, each row's own effect is one of them. `floored` leaves out negative curvature.
    """
    rows = np.repeat(np.arange(len(problem.y)), problem.weights.astype(int))
    blocks = [
        np.eye(factor.levels)[factor.codes[rows]] * loading[rows, None]
        for factor in problem.factors
        for loading in factor.loadings.T
    ]
    if joint:
        blocks.append(np.sqrt(problem.phi) * np.eye(len(rows)))
        problem = replace(problem, family="poisson")
    loadings = np.hstack(blocks)
    mode, curvature = _mode(problem, rows, np.ones(len(rows)), loadings)
    if floored:
        bend = _row_derivatives(problem, rows, loadings @ mode)[1]
        curvature = np.eye(len(mode)) - loadings.T * (bend / (1 + bend.clip(0) / 3e-4)) @ loadings
    log_joint = row_loglik(problem, rows, loadings @ mode).sum() - mode @ mode / 2
    return log_joint - np.linalg.slogdet(curvature).logabsdet / 2
