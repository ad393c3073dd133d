"""One row's log-probability in arbitrary precision, straight from the definitions."""

from functools import cache

import mpmath as mp


def _poisson(y, eta):
    return y * eta - mp.exp(eta) - mp.loggamma(y + 1)


def _negative_binomial(y, mean, size):
    ways = mp.loggamma(y + size) - mp.loggamma(size) - mp.loggamma(y + 1)
    return ways + size * mp.log(size / (size + mean)) + y * mp.log(mean / (size + mean))


def _generalized_poisson(y, mean, phi):
    rate, stretch = mean / (1 + phi * mean), 1 + phi * y
    return y * mp.log(rate) + (y - 1) * mp.log(stretch) - rate * stretch - mp.loggamma(y + 1)


@mp.workdps(60)
def log_pmf(family, phi, y, eta):
    y, eta, phi = mp.mpf(y), mp.mpf(eta), mp.mpf(phi)
    mean = mp.exp(eta)
    if family == "poisson" or phi == 0:
        return float(_poisson(y, eta))
    if family == "genpoisson":
        return float(_generalized_poisson(y, mean, phi))
    return float(_negative_binomial(y, mean, {"nb2": 1, "nb1": mean}[family] / phi))


@cache
@mp.workdps(25)
def poisson_lognormal_log_pmf(y, eta, sd):
    """The log of the integral of Poisson(y; exp(t)) Normal(t; eta, sd) over t."""
    if sd == 0:
        return log_pmf("poisson", 0, y, eta)
    y, eta, variance = mp.mpf(y), mp.mpf(eta), mp.mpf(sd) ** 2

    def exponent(t):
        return y * t - mp.exp(t) - (t - eta) ** 2 / (2 * variance)

    # The mode only says where to look: the range grows until the integrand has died away.
    mode = mp.log(mp.lambertw(variance * mp.exp(eta + variance * y)).real / variance)
    peak, width = exponent(mode), 1 / mp.sqrt(mp.exp(mode) + 1 / variance)
    breaks = [mode]
    for side in (-1, 1):
        end, step = mode, side * width
        while exponent(end) > peak - 40:
            end += step
            step *= 2
            breaks.append(end)
    with mp.extradps(-12):  # the quadrature's goal; its integrand keeps every digit
        integrand = mp.workdps(25)(lambda s: mp.exp(exponent(mode + width * s) - peak))
        points = sorted((t - mode) / width for t in breaks)
        area = mp.quad(integrand, points, method="gauss-legendre")
    return float(peak + mp.log(area * width / mp.sqrt(2 * mp.pi * variance)) - mp.loggamma(y + 1))
