"""Series, maps and relatives: simulated data, and slow referees with dense matrices."""

import numpy as np
import pandas as pd
from scipy import optimize, special, stats


def autoregression(rng, shape, rho):
    """Stationary series of unit variance, along the last axis."""
    values = rng.standard_normal(shape)
    for t in range(1, values.shape[-1]):
        values[..., t] = rho * values[..., t - 1] + np.sqrt(1 - rho**2) * values[..., t]
    return values


def series_frame(series, times, *, rho=0.6, sd=0.7, mean=3.0, row_sd=0.0, slope=0.3, seed=0):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "g": np.repeat(np.arange(series), times),
            "time": np.tile(np.arange(times), series),
            "x": rng.standard_normal(series * times),
        }
    )
    effects = sd * autoregression(rng, (series, times), rho).ravel()
    noise = row_sd * rng.standard_normal(len(frame))
    log_rates = np.log(mean) - (sd**2 + row_sd**2) / 2 + slope * frame["x"] + effects + noise
    return frame.assign(y=rng.poisson(np.exp(log_rates)), effect=effects)


def lattice(rows, columns):
    """Each cell's neighbours along an edge."""
    return {
        r * columns + c: [
            (r + dr) * columns + c + dc
            for dr, dc in ((1, 0), (-1, 0), (0, 1), (0, -1))
            if 0 <= r + dr < rows and 0 <= c + dc < columns
        ]
        for r in range(rows)
        for c in range(columns)
    }


def map_frame(side, *, sd=0.6, share=0.7, mean=5.0, seed=0):
    """One row for each cell of a square lattice, whose Laplacian the cosines diagonalise."""
    from scipy.fft import idctn

    rng = np.random.default_rng(seed)
    along = 2 - 2 * np.cos(np.pi * np.arange(side) / side)
    eigenvalues = along[:, None] + along
    eigenvalues[0, 0] = np.inf
    spatial = idctn(rng.standard_normal((side, side)) / np.sqrt(eigenvalues), norm="ortho").ravel()
    spatial /= np.sqrt(np.mean(1 / eigenvalues))
    effects = sd * (np.sqrt(share) * spatial + np.sqrt(1 - share) * rng.standard_normal(side**2))
    x = rng.standard_normal(side**2)
    counts = rng.poisson(mean * np.exp(0.3 * x + effects - sd**2 / 2))
    return pd.DataFrame({"area": np.arange(side**2), "x": x, "y": counts, "effect": effects})


def series_covariance(frame, rho):
    """Between the rows."""
    time, series = frame["time"].to_numpy(), frame["g"].to_numpy()
    return float(rho) ** np.abs(time[:, None] - time) * (series[:, None] == series)


def spatial_covariance(neighbours):
    """The scaled intrinsic autoregression, by the pseudo-inverse of each component's Laplacian."""
    labels = list(neighbours)
    adjacent = np.array([[b in neighbours[a] for b in labels] for a in labels], dtype=float)
    reach = np.linalg.matrix_power(adjacent + np.eye(len(labels)) > 0, len(labels))
    covariance = np.eye(len(labels))
    for members in np.unique(reach, axis=0):
        if members.sum() > 1:
            block = np.ix_(members, members)
            inverse = np.linalg.pinv(np.diag(adjacent[block].sum(axis=1)) - adjacent[block])
            covariance[block] = inverse / stats.gmean(inverse.diagonal())
    return pd.DataFrame(covariance, labels, labels)


def tree_covariance(rng, count):
    """Brownian motion on a random tree of depth 1."""
    covariance, groups = np.eye(count), [[tip] for tip in range(count)]
    for height in np.sort(rng.uniform(0, 0.95, count - 1))[::-1]:
        a, b = (groups.pop(rng.integers(len(groups))) for _ in range(2))
        covariance[np.ix_(a, b)] = covariance[np.ix_(b, a)] = height
        groups.append(a + b)
    labels = [f"species {tip}" for tip in range(count)]
    return pd.DataFrame(covariance, labels, labels)


def dense_laplace(y, fixed, covariance):
    """For Poisson counts whose log rates are normal: the approximate log-likelihood, and the
    effects' modes and covariance. Rows whose count is NaN are only predicted."""
    values, vectors = np.linalg.eigh(covariance)
    root, seen = vectors * np.sqrt(values.clip(0)), ~np.isnan(y)
    u = np.zeros(len(y))
    for _ in range(200):
        means = np.exp(fixed + root @ u)
        precision = np.eye(len(y)) + root.T @ ((means * seen)[:, None] * root)
        step = np.linalg.solve(precision, root.T @ np.where(seen, y - means, 0) - u)
        u += step / max(np.abs(root @ step).max(), 1)
        if np.abs(step).max() < 1e-12:
            break
    rows = stats.poisson.logpmf(y[seen], means[seen]).sum()
    loglik = rows - u @ u / 2 - np.linalg.slogdet(precision)[1] / 2
    return loglik, root @ u, root @ np.linalg.solve(precision, root.T)


def filtered_loglik(y, fixed, sd, rho, points=81, log_pmf=None):
    """Exact, by filtering on a grid. `y` and `fixed` are series by times."""
    grid = np.linspace(-6.5, 6.5, points)
    moves = stats.norm.pdf(grid, rho * grid[:, None], np.sqrt(1 - rho**2)) * (grid[1] - grid[0])
    state, total = np.tile(stats.norm.pdf(grid) * (grid[1] - grid[0]), (len(y), 1)), 0.0
    for t in range(y.shape[1]):
        counts, eta = y[:, t, None], fixed[:, t, None] + sd * grid
        if log_pmf is None:
            state *= np.exp(counts * eta - np.exp(eta) - special.gammaln(counts + 1))
        else:
            state *= np.exp(log_pmf(counts, eta))
        mass = state.sum(axis=1, keepdims=True)
        total += np.log(mass).sum()
        state = state / mass @ moves
    return total


def filtered_maximum(frame, start):
    """The exact estimates of the intercept, the slope of x, the sd and rho; and their errors."""
    y, x = (frame[name].to_numpy().reshape(frame["g"].nunique(), -1) for name in ("y", "x"))

    def loss(p):
        return -filtered_loglik(y, p[0] + p[1] * x, p[2], p[3])

    estimate, steps = np.array(start, dtype=float), 1e-3 * np.eye(4)
    for _ in range(20):
        gradient = np.array([loss(estimate + h) - loss(estimate - h) for h in steps]) / 2e-3
        hessian = optimize.approx_fprime(
            estimate, lambda p: optimize.approx_fprime(p, loss, 1e-4), 1e-4
        )
        move = np.linalg.solve(hessian, gradient)
        estimate -= move
        if move @ gradient < 1e-4:
            break
    return estimate, np.sqrt(np.linalg.inv(hessian).diagonal())


CURVES = (
    lambda x: 0.6 * np.sin(2 * np.pi * x),
    lambda x: 0.25 * np.exp(2 * x) - 0.8,
    lambda x: 1.2 * np.exp(-((x - 0.3) ** 2) / 0.03) - 0.35,
    lambda x: 0 * x,
)


def curve_frame(rows, *, curves=4, mean=2.0, alpha=0.0, row_sd=0.0, levels=1, seed=0):
    """Counts whose log rate is the sum of the first `CURVES` of x1, x2 and so on."""
    rng = np.random.default_rng(seed)
    x = rng.random((curves, rows))
    log_rates = np.log(mean) + sum(curve(own) for curve, own in zip(CURVES, x, strict=False))
    g = rng.integers(levels, size=rows)
    noise = row_sd * rng.standard_normal(rows) + 0.5 * (levels > 1) * rng.normal(size=levels)[g]
    rates = np.exp(log_rates + noise) * (rng.gamma(1 / alpha, alpha, rows) if alpha else 1)
    columns = {f"x{j + 1}": own for j, own in enumerate(x)}
    return pd.DataFrame({"y": rng.poisson(rates), **columns, "g": g, "log_rate": log_rates})
