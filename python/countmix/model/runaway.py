"""Which way the zero part's coefficients run when some probabilities go to 0 or 1."""

import numpy as np

from countmix.tables.arrays import Flags, Floats

SATURATED = 8.0  # a logit past which a row may be on its way to infinity
TOLERANCE = 1e-7


def unsigned_coefficients(columns: Floats, gamma: Floats, aliased: Flags, runaway: Flags) -> Flags:
    """The runaway coefficients that could as well stay finite or have the other sign.

    `columns` is the zero design at the rows that inform it. The likelihood rises along every
    direction that pushes the saturated rows outwards and moves no other. By Farkas's lemma, all of
    those move a coefficient the same way only if it is a positive combination of the pushes.
    """
    if not runaway.any():
        return runaway
    from scipy.linalg import null_space  # slow to import, and seldom needed
    from scipy.optimize import nnls

    zeta, kept = gamma @ columns, np.flatnonzero(~aliased)
    rows, triangle = np.linalg.qr(columns[kept].T)  # orthonormal, whatever the predictors' units
    saturated = np.abs(zeta) > SATURATED
    free = null_space(np.linalg.qr(rows[~saturated], mode="r"), TOLERANCE)
    pushes = np.sign(zeta[saturated, None]) * rows[saturated] @ free
    pushes = pushes[
        np.linalg.norm(pushes, axis=1) > TOLERANCE * np.linalg.norm(rows[saturated], axis=1)
    ]
    unsigned = runaway.copy()
    for j, coefficient in zip(kept, np.linalg.pinv(triangle, rtol=0), strict=True):
        move = np.sign(gamma[j]) * coefficient @ free
        size = np.linalg.norm(move)
        if runaway[j] and len(pushes) and size > TOLERANCE * np.linalg.norm(coefficient):
            unsigned[j] = nnls(pushes.T, move / size)[1] > 1e-4
    return unsigned
