"""Where each parameter stands in the core's vector `theta`."""

from dataclasses import dataclass

import numpy as np

from countmix.formula.design import Encoding, GroupingEncoding
from countmix.model.families import Family
from countmix.tables.arrays import Flags, Floats, Positions


@dataclass(frozen=True, eq=False)
class FactorLayout:
    """The Cholesky factor L of one grouping's covariance, for the effects as the core sees them."""

    grouping: GroupingEncoding
    place: slice
    entries: tuple[Positions, Positions]
    """The row and column in L of each entry of `theta[place]`."""

    def factor(self, theta: Floats) -> Floats:
        size = len(self.grouping.effects)
        factor = np.zeros((*theta.shape[:-1], size, size))
        factor[..., self.entries[0], self.entries[1]] = theta[..., self.place]
        return factor

    def user_factor(self, theta: Floats) -> Floats:
        """A root of the covariance in the user's units."""
        return self.grouping.transform @ self.factor(theta)

    def sd(self, theta: Floats) -> Floats:
        sd: Floats = np.linalg.norm(self.user_factor(theta), axis=-1)
        return sd

    def corr(self, theta: Floats) -> Floats:
        """NaN between effects of one term if either has no variance."""
        with np.errstate(invalid="ignore"):
            unit = self.user_factor(theta) / self.sd(theta)[:, None]
        corr = np.where(same_term(self.grouping), np.clip(unit @ unit.T, -1, 1), 0.0)
        np.fill_diagonal(corr, 1.0)
        return corr

    def pairs(self, flags: Flags) -> Flags:
        """Flags over theta, as a symmetric matrix over the effects."""
        lower = self.factor(flags.astype(np.float64)) > 0
        return lower | lower.T


@dataclass(frozen=True, eq=False)
class ThetaLayout:
    count: slice
    zero: slice
    family: int | None
    row_variance: int | None
    """The same as `family` if that parameter is a row effect's variance, and otherwise None."""
    factors: tuple[FactorLayout, ...]
    size: int
    sd_names: tuple[str, ...]

    @classmethod
    def of(cls, family: Family, encoding: Encoding) -> "ThetaLayout":
        count = slice(0, len(encoding.fixed.names))
        zero = slice(count.stop, count.stop + (len(encoding.zero.names) if encoding.zero else 0))
        size = zero.stop + family.has_parameter
        factors, sd_names = [], ["olre"] if family.has_row_effect else []
        for grouping in encoding.groupings:
            rows, columns = np.nonzero(np.tril(same_term(grouping)))
            factors.append(FactorLayout(grouping, slice(size, size + len(rows)), (rows, columns)))
            sd_names += grouping.sd_names
            size += len(rows)
        own = zero.stop if family.has_parameter else None
        row_variance = own if family.has_row_effect else None
        return cls(count, zero, own, row_variance, tuple(factors), size, tuple(sd_names))

    def by_sd(self, flags: Flags) -> Flags:
        """Flags over theta, for each of `sd_names`."""
        own = [flags[self.family]] if self.sd_names[:1] == ("olre",) else []
        clusters = (flag for part in self.factors for flag in part.pairs(flags).diagonal())
        return np.array([*own, *clusters], dtype=bool)


def same_term(grouping: GroupingEncoding) -> Flags:
    """Which pairs of effects may be correlated."""
    return np.equal.outer(grouping.terms, grouping.terms)
