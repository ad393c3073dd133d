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


@cache
@mp.workdps(40)
def compois(nu, rough_mean):
    """The log mean and the log-probability function, for a lambda that gives about this mean."""
    nu, rough_mean = mp.mpf(nu), mp.mpf(rough_mean)
    log_lambda = mp.log(rough_mean) + (nu - 1) * mp.log1p(rough_mean)
    sd = mp.sqrt(rough_mean * (1 + rough_mean) / (1 + nu * rough_mean))

    def exponent(y):
        return y * log_lambda - nu * mp.loggamma(y + 1)

    if rough_mean > 1e6 and rough_mean < 12 * sd:
        # The terms barely change from count to count, so the sum is an integral and half a term.
        breaks = [rough_mean * share for share in (0, 1e-6, 1e-4, 0.01, 0.5, 1, 2, 5, 20, 60)]
        term = cache(lambda y: mp.exp(exponent(y)))
        total = mp.quad(term, breaks, method="gauss-legendre", maxdegree=3) + term(0) / 2
        first = mp.quad(lambda y: y * term(y), breaks, method="gauss-legendre", maxdegree=3)
    else:
        # Far from zero the terms are so smooth that three in each sd give the same sum as all.
        start = max(int(rough_mean - 12 * sd) - 5, 0)
        stride = max(int(sd / 3), 1) if start > 0 else 1
        counts = range(start, int(rough_mean + 40 * sd) + 20, stride)
        terms = [stride * mp.exp(exponent(y)) for y in counts]
        total, first = mp.fsum(terms), mp.fdot(terms, counts)
    log_pmf_at = mp.workdps(40)(lambda y: float(exponent(mp.mpf(y)) - mp.log(total)))
    return float(mp.log(first / total)), log_pmf_at
