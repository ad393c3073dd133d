"""Whether one model is a special case of another, and which parameters that fixes.

Designs are compared by what they span and groupings by how they split the rows, never by name.
"""

from dataclasses import dataclass
from itertools import groupby

import numpy as np

from countmix import _core
from countmix.formula.design import Design, Grouping, Part
from countmix.formula.parts import Role
from countmix.model.fitted import Fitted
from countmix.model.probes import column_sizes, find_null_space
from countmix.tables.arrays import Floats

TERMS = {
    Role.COUNT: "fixed effects",
    Role.ZERO: "terms of zero inflation or of a hurdle",
    Role.DISPERSION: "a dispersion",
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
        constant = Design(np.ones((1, smaller.training.placement.count)), (), (0,))
        _check_part(larger, Role.DISPERSION, Part(constant, None))
    return found


def _check_part(larger: Fitted, role: Role, small: Part) -> None:
    large = larger.training.parts.get(role)
    if large is None or not _spans(larger, large.design, _generic_column(larger, small.design)):
        raise NotNestedError(f"it has {TERMS[role]} that the second cannot reproduce")
    shift = np.zeros(larger.training.placement.count)
    for sign, offset in ((1, small.offset), (-1, large.offset)):
        shift += 0 if offset is None else sign * offset
    if np.abs(shift).max() > 1e-12 and not _spans(larger, large.design, shift):
        raise NotNestedError("their exposures or offsets differ")


def _family(smaller: Fitted, larger: Fitted) -> list[Boundary]:
    if smaller.family == larger.family:
        return []
    if smaller.family.has_parameter or not larger.family.has_parameter:
        names = smaller.family.name, larger.family.name
        raise NotNestedError(f"family {names[0]!r} is no special case of {names[1]!r}")
    if not larger.family.is_poisson_at_zero:
        return []
    shared = larger.layout.family
    return [Boundary(1, larger.layout.places[Role.DISPERSION].start if shared is None else shared)]


def _wrapper(smaller: Fitted, larger: Fitted) -> list[Boundary]:
    small, large = smaller.encoding.wrapper, larger.encoding.wrapper
    if small == large:
        return []
    if small.is_plain and large.is_mixture:
        return [Boundary(1, larger.layout.places[Role.ZERO].start)]
    if small.is_mixture:
        raise NotNestedError("it has zero inflation that the second cannot reproduce")
    raise NotNestedError("they treat the zeros differently")


def _generic_column(fitted: Fitted, design: Design) -> Floats:
    """A random combination of the columns: a design that spans it spans them all."""
    weights = np.random.default_rng(0).uniform(1, 2, design.width) / column_sizes(design)
    return design.core().times(weights, fitted.options.workers)


def _spans(fitted: Fitted, design: Design, column: Floats) -> bool:
    """Whether a fit would drop the column as collinear."""
    before, after = (
        find_null_space(d, fitted.options.workers).shape[1]
        for d in (design, design.with_columns([column]))
    )
    return after > before


def _random(smaller: Fitted, larger: Fitted) -> list[Boundary]:
    """Each larger term, less the smaller terms inside it, leaves a covariance matrix that is 0."""
    unplaced = [
        (encoding.name, grouping, term)
        for encoding, grouping in zip(
            smaller.encoding.groupings, smaller.training.groupings, strict=True
        )
        for term in _terms(grouping)
    ]
    found = []
    for part, grouping in zip(larger.layout.factors, larger.training.groupings, strict=True):
        end = part.place.start
        for term in _terms(grouping):
            size = term.shape[1]
            end += size * (size + 1) // 2
            inside = [_same_split(g, grouping) and _within(z, term) for _, g, z in unplaced]
            held = [z for (_, _, z), taken in zip(unplaced, inside, strict=True) if taken]
            unplaced = [entry for entry, taken in zip(unplaced, inside, strict=True) if not taken]
            if (new := size - sum(z.shape[1] for z in held)) > 0:
                found.append(Boundary(new, end - 1))
    if unplaced:
        raise NotNestedError(
            f"it has random effects or correlations for {unplaced[0][0]!r} that the second lacks"
        )
    return found


def _terms(grouping: Grouping) -> list[Floats]:
    """Rows by effects, for each set of correlated effects."""
    ones = np.ones(len(grouping.codes))
    return [
        np.column_stack([ones if z is None else z for z, _ in effects])
        for _, effects in groupby(grouping.effects, key=lambda effect: effect[1])
    ]


def _same_split(a: Grouping, b: Grouping) -> bool:
    return a.role is b.role and a.levels == b.levels and _core.is_nested(a.core(), b.core())


def _within(inner: Floats, outer: Floats) -> bool:
    return np.allclose(outer @ np.linalg.lstsq(outer, inner)[0], inner, rtol=0, atol=1e-6)
