"""The core's functions of a single row, for an unwrapped family whose rows share a parameter."""

from countmix import _core


def log_pmf(family, phi, y, eta):
    return _core.Distribution(family, phi).log_probabilities(y, (eta, None, None), 1)


def split(family, phi, y, eta):
    return _core.Distribution(family, phi).split(y, (eta, None, None), 1)
