"""The distribution of a row's count, given its linear predictors."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple

from countmix import _core
from countmix.families import POISSON, Family
from countmix.formula.parts import PLAIN, TRUNCATED, Wrapper
from countmix.tables.arrays import Floats, Positions


class Linear(NamedTuple):
    """Some rows' linear predictors by role, as the core takes them."""

    eta: Floats
    """The log rate."""
    zeta: Floats | None = None
    """The logit of a zero; None without a zero part, or if it has vanished."""
    omega: Floats | None = None
    """The log of the dispersion; None if all rows share it."""

    def take(self, rows: Positions | slice) -> Linear:
        zeta, omega = (None if values is None else values[rows] for values in self[1:])
        return Linear(self.eta[rows], zeta, omega)


@dataclass(frozen=True)
class Distribution:
    """A wrapped family. The core has its moments, probabilities, deviances and slopes."""

    family: Family
    phi: float | None = 0.0
    """The core's parameter; None if `Linear.omega` gives it."""
    wrapper: Wrapper = PLAIN

    def core(self) -> _core.Distribution:
        return _core.Distribution(self.family.core, self.phi, self.wrapper.name)

    def without_zero_part(self) -> Distribution:
        """That of the count part, which a hurdle leaves truncated."""
        return replace(self, wrapper=TRUNCATED if self.wrapper.truncates else PLAIN)

    def simplest(self) -> Distribution:
        """Poisson, if the family's parameter is on that boundary."""
        is_poisson = self.phi == 0 and self.family.is_poisson_at_zero
        return replace(self, family=POISSON) if is_poisson else self
