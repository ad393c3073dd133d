"""Profile-likelihood intervals: the values that a likelihood-ratio test would not reject."""

import math
from collections.abc import Iterator, Sequence
from itertools import compress

import numpy as np

from countmix import _core
from countmix.errors import warn
from countmix.formula.parts import Role
from countmix.inference.components import Component
from countmix.inference.critical_roots import coefficient_roots, variance_roots
from countmix.inference.held import HeldCoefficient
from countmix.inference.one_sided import one_sided_limits, separated_limits
from countmix.inference.profile_limits import (
    Quantity,
    profile_limit,
    profile_limits,
    top_for_refits,
)
from countmix.inference.vanishing import may_vanish
from countmix.model.coefficients import sd_errors
from countmix.model.degrees import critical_value
from countmix.model.fitted import Fitted
from countmix.model.theta_layout import ROW_SD
from countmix.progress import progress_bar
from countmix.tables.arrays import Floats


def coefficient_intervals(fitted: Fitted, component: Component, alpha: float) -> Floats:
    """Coefficients by (lower, upper)."""
    if fitted.options.robust:
        raise ValueError(
            "Profile intervals trust the likelihood, and would ignore this fit's robust errors. "
            'Use method="wald".'
        )
    role, found, place = component.role, component.coefficients, component.place
    if place is None:
        with np.errstate(divide="ignore"):
            return np.log(_shared_interval(fitted, alpha))[None, :]
    criticals = coefficient_roots(fitted, component, alpha)
    profile, separation = _profile(fitted), fitted.estimates.separation
    apart = np.zeros(len(found.names), dtype=bool)
    if role is Role.COUNT and separation is not None:
        apart = separation.unbounded & ~fitted.estimates.unestimable[place]
    vanishes = may_vanish(fitted, role, float(criticals.min(initial=math.inf)))

    def limits_of(j: int) -> Sequence[float]:
        name, value, error = found.names[j], found.values[j], found.errors[j]
        critical = float(criticals[j])
        if apart[j]:
            return separated_limits(fitted, j, top_for_refits(fitted, profile), critical)
        if vanishes and (name != "Intercept" or value == math.inf):
            return -math.inf, math.inf
        if math.isinf(value):
            return _from_infinity(
                HeldCoefficient(fitted, role, j), value, top_for_refits(fitted, profile), critical
            )
        picking = _picking(fitted, place.start + j)
        quantity = Quantity(name, picking, value, error, coefficient=(role, j))
        if vanishes:
            return -math.inf, profile_limit(fitted, profile, quantity, 1, critical)
        return profile_limits(fitted, profile, quantity, critical)

    # A smooth's coefficients mean nothing alone, so they keep Wald's limits and cost no refits.
    in_curves = fitted.encoding.parts[role].in_curves
    has_profile = apart | np.isinf(found.values) | np.isfinite(found.errors)
    places = np.flatnonzero(has_profile & ~in_curves).tolist()
    names = [role.qualified(found.names[j]) for j in places]
    limits = np.where(in_curves[:, None], np.transpose(found.interval(alpha)), np.nan)
    limits[places] = _collected(fitted, names, map(limits_of, places))
    return limits


def sd_intervals(fitted: Fitted, alpha: float) -> Floats:
    """In the order of `fitted.sd`; NaN for one that is unidentified or has no finite estimate."""
    critical = critical_value(alpha)
    own = [_family_parameter(fitted)] if fitted.layout.row_variance is not None else []
    known = ~(np.isnan(fitted.sd) | fitted.layout.by_sd(fitted.estimates.runaway))
    limits = np.full((len(known), 2), np.nan)
    groupings = fitted.encoding.groupings
    of_zeros = [name for g in groupings if g.role is Role.ZERO for name in g.sd_names]
    if of_zeros and may_vanish(fitted, Role.ZERO, critical):
        unbounded = known & np.isin(fitted.layout.sd_names, of_zeros)
        limits[unbounded] = 0, np.inf
        known &= ~unbounded
    quantities = list(compress([*own, *_cluster_sds(fitted)], known))
    strata = [0] * len(own) + [1 + g for g, each in enumerate(groupings) for _ in each.sd_names]
    roots = [variance_roots(fitted, stratum, alpha) for stratum in compress(strata, known)]
    limits[known] = _intervals(fitted, quantities, roots)
    limits[: len(own)] **= 0.5  # the row effect's parameter is its variance
    return limits


def dispersion_interval(fitted: Fitted, alpha: float) -> tuple[float, float]:
    family = fitted.family
    if not family.has_likelihood:
        raise ValueError(
            'Quasi-Poisson has no likelihood to profile. family="nb1" has the same variance, '
            "with phi = 1 + alpha."
        )
    if family.symbol is None:
        hint = " The row effect's interval is in sd_conf_int()." * family.has_row_effect
        raise ValueError(f"family={family.name!r} has no dispersion parameter.{hint}")
    if fitted.dispersion is None:
        raise ValueError(
            "Under a dispersion formula each row has its own dispersion. Its coefficients have "
            'intervals in conf_int(component="dispersion").'
        )
    lower, upper = _shared_interval(fitted, alpha)
    return float(lower), float(upper)


def _shared_interval(fitted: Fitted, alpha: float) -> Floats:
    """For the sd, alpha or phi that all rows share, as users see it."""
    critical = critical_value(alpha)
    with np.errstate(divide="ignore"):
        estimate = float(np.log(fitted.shared_parameter))
    if math.isinf(estimate) and fitted.phi > 0:  # the core's parameter has run away
        held = HeldCoefficient(fitted, Role.DISPERSION, 0)
        return np.exp(_from_infinity(held, estimate, fitted.estimates.loglik, critical))
    lower, upper = variance_roots(fitted, 0, alpha)
    roots = (lower, upper) if fitted.family.power > 0 else (-upper, -lower)
    limits = _intervals(fitted, [_family_parameter(fitted)], [roots])[0]
    return fitted.family.reported(limits if fitted.family.power > 0 else limits[::-1])


def _from_infinity(
    held: HeldCoefficient, estimate: float, best: float, critical: float
) -> tuple[float, float]:
    """Where the fit stopped on its way to the infinite `estimate` means nothing, so start at 0."""
    return one_sided_limits(held, 0.0, -math.copysign(1, estimate), best, critical)


def _picking(fitted: Fitted, place: int) -> Floats:
    return np.eye(1, fitted.layout.size, place)


def _family_parameter(fitted: Fitted) -> Quantity:
    place = fitted.layout.family
    assert place is not None
    error = fitted.estimates.standard_errors[place] if fitted.phi > 0 else fitted.nobs**-0.5
    name = fitted.family.symbol or ROW_SD
    return Quantity(name, _picking(fitted, place), fitted.phi, error, floor=0.0)


def _cluster_sds(fitted: Fitted) -> Iterator[Quantity]:
    """An sd is the length of a row of T L, which is linear in the entries of L."""
    errors = dict(zip(fitted.layout.sd_names, sd_errors(fitted), strict=True))
    for part in fitted.layout.factors:
        grouping, (rows, columns) = part.grouping, part.entries
        sds = part.sd(fitted.estimates.theta)
        for name, sd, to_user in zip(grouping.sd_names, sds, grouping.transform, strict=True):
            linear = np.zeros((len(to_user), fitted.layout.size))
            linear[columns, np.arange(part.place.start, part.place.stop)] = to_user[rows]
            widest = sd + 0.2 * float(np.linalg.norm(to_user))  # the delta method fails near 0
            yield Quantity(name, linear, sd, np.fmin(errors[name], widest), True, 0.0)


def _profile(fitted: Fitted) -> _core.Profile:
    threads, found = fitted.options.workers, fitted.estimates
    rows, settings = fitted.training.core_rows(threads), fitted.integration.core()
    # The fit may have its log-likelihood from a nested model, which was approximated otherwise.
    # Given NaN, the profile finds its own.
    loglik = math.nan if fitted.integration.is_propagated else found.loglik
    return _core.Profile(rows, settings, found.theta, loglik, threads)


def _intervals(
    fitted: Fitted, quantities: Sequence[Quantity], roots: Sequence[tuple[float, float]]
) -> Floats:
    """`roots` are the signed roots at each one's limits."""
    if fitted.training.sampling_weights is not None:
        return np.reshape(
            [_sandwich_limits(*each) for each in zip(quantities, roots, strict=True)], (-1, 2)
        )

    def pairs() -> Iterator[Sequence[float]]:
        profile = _profile(fitted)
        for quantity, (lower, upper) in zip(quantities, roots, strict=True):
            is_on_floor = quantity.estimate == quantity.floor  # which no profile can reject
            yield [
                profile_limit(fitted, profile, quantity, 1 if root > 0 else -1, abs(root))
                for root in (min(lower, 0.0) if is_on_floor else lower, upper)
            ]

    return _collected(fitted, [quantity.name for quantity in quantities], pairs())


def _sandwich_limits(quantity: Quantity, roots: tuple[float, float]) -> Floats:
    """A sum with sampling weights is no likelihood to profile, so these are Wald's, for the log."""
    if quantity.estimate == 0:
        return np.array([0, np.nan])
    share = quantity.error / quantity.estimate
    return np.array([quantity.estimate * math.exp(root * share) for root in roots])


def _collected(fitted: Fitted, names: Sequence[str], pairs: Iterator[Sequence[float]]) -> Floats:
    """Takes a pair of limits for each name, so without names no work is started."""
    limits = np.empty((len(names), 2))
    with progress_bar(fitted.options.progress, "Profiling", "intervals", len(names)) as bar:
        for row in limits:
            row[:] = next(pairs)
            bar.advance(1)
    if failed := [name for name, pair in zip(names, limits, strict=True) if np.isnan(pair).any()]:
        warn(f"The profile of {', '.join(failed)} did not converge, so a limit is NaN.")
    return limits
