"""Everything that is learnt from the training rows, without the rows."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any

from countmix.data.arrays import Floats
from countmix.design.rows import Predictors


@dataclass(frozen=True, eq=False)
class Layout:
    """The columns of one design."""

    names: tuple[str, ...]
    terms: Mapping[str, range]
    """Each term's columns; the intercept's term is "Intercept"."""


@dataclass(frozen=True, eq=False)
class GroupingEncoding:
    """One grouping factor and its effects, in the order of `Grouping.effects`."""

    name: str
    """Such as "site" or "a:b"."""
    levels: tuple[Hashable, ...]
    """The clusters' labels by code; tuples for "a:b"."""
    effects: tuple[str, ...]
    """Such as "Intercept" and "x"."""
    sd_names: tuple[str, ...]
    """Such as "site" and "site: x"."""
    terms: tuple[int, ...]
    """Each effect's term, from 0; effects of one term are adjacent and correlated."""
    transform: Floats
    """Upper-triangular T, block-diagonal by term: the core sees Z @ T. So in the user's units
    an effect vector u is T @ u and a covariance S is T @ S @ T.T."""


@dataclass(frozen=True, eq=False)
class Encoding:
    """Turns new data into rows as the training data were."""

    formula: str
    """As typed; for a model from arrays, a description."""
    zero_formula: str | None
    response: str | None
    fixed: Layout
    zero: Layout | None
    groupings: tuple[GroupingEncoding, ...]
    exposure: str | bool
    """A column's name, True if it was an array, False if there was none."""
    offset: str | bool
    """Likewise for the `offset` argument; `offset(...)` terms are part of the formula."""

    def encode(
        self, data: Any, *, exposure: Any = None, offset: Any = None, groups: bool = True
    ) -> Predictors:
        """New rows; incomplete ones are left out. Without `groups`, every cluster code is -1.

        For a model from arrays, `data` is like its X; grouping labels may be columns of it.
        """
        raise NotImplementedError

    def to_json(self) -> dict[str, Any]:
        raise NotImplementedError

    @classmethod
    def from_json(cls, saved: Any, context: Mapping[str, Any] | None = None) -> Encoding:
        raise NotImplementedError
