"""Whether one model is a special case of another, and which parameters that fixes.

Designs are compared by what they span and groupings by how they split the rows, never by name.
"""

from dataclasses import dataclass
from itertools import groupby

import numpy as np

from countmix import _core
from countmix.formula.design import Design, Grouping, Part
from countmix.formula.design.priors import Autoregression, Prior
from countmix.formula.parts import Role, Wrapper
from countmix.model.fitted import Fitted
from countmix.model.probes import column_sizes, find_null_space
from countmix.model.theta_layout import ROW_SD
from countmix.tables.arrays import Floats

TERMS = {
    Role.COUNT: "fixed effects",
    Role.ZERO: "terms of zero inflation or of a hurdle",
    Role.DISPERSION: "a dispersion",
}
OFFSETS = {
    Role.COUNT: "exposures or offsets",
    Role.ZERO: "zero parts' offsets",
    Role.DISPERSION: "dispersions' offsets",
}


@dataclass(frozen=True)
class Boundary:
    """Something that is 0 in the smaller model, and cannot be negative."""

    size: int
    """The side of a covariance matrix; 1 for a variance, a dispersion or a share of zeros."""
    place: int
    """Where its last parameter stands in the larger model's theta."""


class NotNestedError(ValueError):
    def __init__(self, reason: str) -> None:
        super().__init__(
            f"The first model is not nested in the second: {reason}. Pass the smaller model first, "
            "or use cm.compare for models that are not nested."
        )


def boundaries(smaller: Fitted, larger: Fitted) -> list[Boundary]:
    """Raises `NotNestedError` unless `smaller` is a special case of `larger`."""
    found = [*_wrapper(smaller, larger), *_family(smaller, larger), *_random(smaller, larger)]
    for role, small in smaller.training.parts.items():
        _check_part(larger, role, small)
    if smaller.layout.family is not None and Role.DISPERSION in larger.layout.places:
        constant = Design.constant(smaller.training.placement.count)
        _check_part(larger, Role.DISPERSION, Part(constant, None))
    return found


def _check_part(larger: Fitted, role: Role, small: Part) -> None:
    large = larger.training.parts.get(role)
    if large is None or not _spans(larger, large.design, _generic_column(larger, small.design)):
        raise NotNestedError(f"it has {TERMS[role]} that the second cannot reproduce")
    if not _reaches_offset(larger, large, small.offset):
        raise NotNestedError(f"their {OFFSETS[role]} differ")


def _reaches_offset(larger: Fitted, large: Part, offset: Floats | None) -> bool:
    """Whether some coefficients make the predictor of `large` equal to this offset."""
    shift = np.zeros(larger.training.placement.count)
    for sign, own in ((1, offset), (-1, large.offset)):
        shift += 0 if own is None else sign * own
    return np.abs(shift).max() <= 1e-12 or _spans(larger, large.design, shift)


def _check_can_vanish(larger: Fitted, role: Role) -> None:
    """A part vanishes as its predictor sinks to -inf in every row, which takes an intercept."""
    ones = np.ones(larger.training.placement.count)
    if not _spans(larger, larger.training.parts[role].design, ones):
        raise NotNestedError(f"the second's {role.label} part has no intercept, so cannot vanish")


def _family(smaller: Fitted, larger: Fitted) -> list[Boundary]:
    if smaller.family == larger.family or _may_absorb_row_effect(smaller, larger):
        return []
    if smaller.family.has_parameter or not larger.family.has_parameter:
        names = smaller.family.name, larger.family.name
        raise NotNestedError(f"family {names[0]!r} is no special case of {names[1]!r}")
    if larger.family.is_poisson_at_zero:
        return [_poisson_boundary(larger)]
    # Poisson is then an interior point, where the log of the dispersion is 0 in every row.
    part = larger.training.parts.get(Role.DISPERSION)
    if part is not None and not _reaches_offset(larger, part, None):
        raise NotNestedError("the offset in the second's dispersion keeps it from being Poisson")
    return []


def _may_absorb_row_effect(smaller: Fitted, larger: Fitted) -> bool:
    """A map or a series with one row a level has the row effect as its special case."""
    has_priors = any(grouping.prior is not None for grouping in larger.training.groupings)
    is_open = has_priors and not larger.family.has_parameter and larger.training.weights is None
    return is_open and smaller.layout.row_variance is not None


def _poisson_boundary(larger: Fitted) -> Boundary:
    if larger.layout.family is not None:
        return Boundary(1, larger.layout.family)
    _check_can_vanish(larger, Role.DISPERSION)
    place = larger.layout.places[Role.DISPERSION]
    if np.count_nonzero(~larger.estimates.aliased[place]) > 1:
        raise ValueError(
            "Under the Poisson model the dispersion's predictors have no meaning, so the "
            "likelihood ratio has no chi-squared law. Test in two steps: Poisson against "
            f'family="{larger.family.name}" without dispersion=, and that against the second model.'
        )
    return Boundary(1, place.start)


def _wrapper(smaller: Fitted, larger: Fitted) -> list[Boundary]:
    small, large = smaller.encoding.wrapper, larger.encoding.wrapper
    if small == large:
        return []
    if not (small.is_plain and large.is_mixture):
        raise NotNestedError(f"{_described(small)} is no special case of {_described(large)}")
    _check_can_vanish(larger, Role.ZERO)
    if any(grouping.role is Role.ZERO for grouping in larger.encoding.groupings):
        raise ValueError(
            "Without extra zeros their random effects have no meaning, so the likelihood ratio has "
            'no chi-squared law. Test in two steps: the first model against zero_inflation="1", '
            "and that against the second."
        )
    return [Boundary(1, larger.layout.places[Role.ZERO].start)]


def _described(wrapper: Wrapper) -> str:
    if wrapper.is_plain:
        return "a model with the family's own zeros"
    if not wrapper.allows_zeros:
        return "a model truncated at zero"
    return "a model with zero inflation" if wrapper.is_mixture else "a hurdle model"


def _generic_column(fitted: Fitted, design: Design) -> Floats:
    """A random combination of the columns: a design that spans it spans them all."""
    weights = np.random.default_rng(0).uniform(1, 2, design.width) / column_sizes(design)
    return design.core().times(weights, fitted.options.workers)


def _spans(fitted: Fitted, design: Design, column: Floats) -> bool:
    """Whether a fit would drop the column as collinear, were there no penalty."""
    design = design.unpenalised()
    before, after = (
        find_null_space(d, fitted.options.workers).shape[1]
        for d in (design, design.with_columns([column]))
    )
    return after > before


def _random(smaller: Fitted, larger: Fitted) -> list[Boundary]:
    """Each larger term, less the smaller terms inside it, leaves a covariance matrix that is 0."""
    unplaced = [
        (encoding.name, grouping, term, prior)
        for encoding, grouping in zip(
            smaller.encoding.groupings, smaller.training.groupings, strict=True
        )
        for term, prior in _terms(grouping)
    ]
    if _may_absorb_row_effect(smaller, larger):
        count = smaller.training.placement.count
        by_row = Grouping(np.arange(count, dtype=np.int32), count, ((None, 0),))
        unplaced.append((ROW_SD, by_row, np.ones((count, 1)), None))
    found = []
    for part, grouping in zip(larger.layout.factors, larger.training.groupings, strict=True):
        end = part.place.start
        for term, prior in _terms(grouping):
            size = term.shape[1]
            end += size * (size + 1) // 2
            inside = [
                _same_split(g, grouping) and _within(z, term) and _is_case_of(own, prior)
                for _, g, z, own in unplaced
            ]
            held = [z for (_, _, z, _), taken in zip(unplaced, inside, strict=True) if taken]
            unplaced = [entry for entry, taken in zip(unplaced, inside, strict=True) if not taken]
            if (new := size - sum(z.shape[1] for z in held)) > 0:
                found.append(Boundary(new, end - 1))
    if unplaced:
        raise NotNestedError(
            f"it has random effects or correlations for {unplaced[0][0]!r} that the second lacks"
        )
    return found


def _terms(grouping: Grouping) -> list[tuple[Floats, Prior | None]]:
    """For each set of correlated effects: rows by effects, and any prior between the levels."""
    ones, last = np.ones(len(grouping.codes)), grouping.effects[-1][1]
    return [
        (
            np.column_stack([ones if z is None else z for z, _ in effects]),
            grouping.prior if term == last else None,
        )
        for term, effects in groupby(grouping.effects, key=lambda effect: effect[1])
    ]


def _is_case_of(small: Prior | None, large: Prior | None) -> bool:
    """Independent levels are a series whose correlation is 0."""
    if small is None:
        return large is None or isinstance(large, Autoregression)
    return large is not None and small.is_same(large)


def _same_split(a: Grouping, b: Grouping) -> bool:
    first, second = a.core(), b.core()
    return a.role is b.role and _core.is_nested(first, second) and _core.is_nested(second, first)


def _within(inner: Floats, outer: Floats) -> bool:
    return np.allclose(outer @ np.linalg.lstsq(outer, inner)[0], inner, rtol=0, atol=1e-6)
