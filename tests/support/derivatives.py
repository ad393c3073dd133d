"""The core's gradient and Hessian against finite differences."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from countmix import _core

STEP = 2e-4
# Fourth order and one-sided, so that it also works on the boundary.
STENCIL = np.array([-25, 48, -36, 16, -3]) / (12 * STEP)


def assert_derivatives_match(problem, settings, tolerance=1e-5):
    rows, theta = problem.rows(), problem.theta
    value, gradient, hessian = _core.derivatives(rows, settings, theta, 1)

    def value_and_gradient(at):
        return np.hstack(_core.derivatives(rows, settings, at, 1)[:2])

    differences = np.array(
        [
            STENCIL @ [value_and_gradient(theta + k * STEP * unit) for k in range(len(STENCIL))]
            for unit in np.eye(len(theta))
        ]
    )
    # Errors are in units of each parameter's own curvature: about a standard error.
    scale = np.sqrt(1 + np.abs(np.diag(differences[:, 1:])))
    assert value == pytest.approx(_core.loglik(rows, settings, theta, 1), abs=1e-8)
    assert_allclose((gradient - differences[:, 0]) / scale, 0, atol=tolerance)
    assert_allclose((hessian - differences[:, 1:]) / np.outer(scale, scale), 0, atol=10 * tolerance)
