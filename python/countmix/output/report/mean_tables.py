"""Marginal means, their comparisons and average effects, as frames."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import prod
from typing import Any

import numpy as np
import pandas as pd

from countmix import limits
from countmix.arguments import check_alpha, check_choice
from countmix.errors import DataError
from countmix.inference.marginal.average_effects import Change
from countmix.inference.marginal.differences import differences
from countmix.inference.marginal.pairwise import ADJUSTMENTS, Pairs, compact_letters, compare_means
from countmix.inference.marginal.reference_grid import Grid, grid_means, read_levels
from countmix.model.coefficients import Coefficients
from countmix.model.degrees import critical_value
from countmix.model.fitted import Fitted
from countmix.output.report.document import Document, Heading, Paragraph, Table, number
from countmix.output.report.term_labels import versus
from countmix.predict.linearised import Linearised
from countmix.predict.means import OTHER_PARTS, to_response
from countmix.tables.arrays import Codes, Floats

QUANTITIES = {
    "marginal": "Mean count",
    "typical": "Typical count",
    "zero": "Probability of a zero",
    "dispersion": "Dispersion",
}


@dataclass(frozen=True, eq=False)
class MeanTable:
    """The means of a grid. Those that share the values of `by` are a family, and are adjacent."""

    fitted: Fitted
    grid: Grid
    compared: tuple[str, ...]
    kind: str
    alpha: float
    means: Linearised

    @classmethod
    def of(
        cls, fitted: Fitted, grid: Grid, compared: Sequence[str], kind: str, alpha: float
    ) -> MeanTable:
        check_alpha(alpha)
        return cls(fitted, grid, tuple(compared), kind, alpha, grid_means(fitted, grid, kind))

    @property
    def by(self) -> tuple[str, ...]:
        return self.grid.named[len(self.compared) :]

    @property
    def family_size(self) -> int:
        return prod(len(self.grid.values[name]) for name in self.compared)

    @property
    def families(self) -> list[slice]:
        size = self.family_size
        return [slice(start, start + size) for start in range(0, self.grid.count, size)]

    @property
    def quantity(self) -> str:
        """What the means are of, for a heading or an axis."""
        encoding = self.fitted.encoding
        if self.kind == "zero" and encoding.wrapper.is_mixture:
            return "Probability of a structural zero"
        if not encoding.has_offset or self.kind in ("zero", "dispersion"):
            return QUANTITIES[self.kind]
        unit = encoding.exposure if isinstance(encoding.exposure, str) else "exposure"
        return f"{QUANTITIES[self.kind]} per unit of {unit}"

    def labels(self, names: Sequence[str], separator: str = " ") -> list[str]:
        """Each mean's values of these predictors."""
        cells = self.grid.cells
        columns = [[shown(self.grid.values[n][code]) for code in cells[n]] for n in names]
        return [separator.join(own[row] for own in columns) for row in range(self.grid.count)]

    @cached_property
    def estimates(self) -> dict[str, Floats]:
        """As in `predict_interval`, a truncated mean's interval is taken above its floor of 1."""
        link, (errors, df) = self.means.values, self.means.errors(self.fitted)
        mean = to_response(link, self.kind)
        with np.errstate(invalid="ignore", divide="ignore"):
            std_error = errors * mean * (1 - mean if self.kind == "zero" else 1)
            is_truncated = not self.fitted.encoding.wrapper.allows_zeros
            floor = float(is_truncated and self.kind in ("marginal", "typical"))
            if floor:
                link, errors = np.log(np.expm1(link)), std_error / np.expm1(link)
        margin = critical_value(self.alpha, df) * errors
        lower, upper = (floor + to_response(link + m, self.kind) for m in (-margin, margin))
        return {"mean": mean, "std_error": std_error, "lower": lower, "upper": upper, "df": df}

    def frame(self) -> pd.DataFrame:
        return self._beside(self.grid.cells, self.estimates)

    def pairs(self, adjust: str, against: Any) -> pd.DataFrame:
        control = None if against is None else self._control(against)
        found = self._compared(control, adjust)
        joined = Pairs(*map(np.concatenate, zip(*found, strict=True)))
        names = self.labels(self.compared)
        with np.errstate(over="ignore"):
            ratios = np.exp(joined.values)
            columns = {
                "contrast": [f"{names[a]} / {names[b]}" for a, b in zip(*joined[:2], strict=True)],
                "ratio": ratios,
                "std_error": ratios * joined.errors,
                "lower": np.exp(joined.values - joined.margins),
                "upper": np.exp(joined.values + joined.margins),
                "pvalue": joined.pvalues,
                "df": joined.df,
            }
        starts = np.repeat([own.start for own in self.families], len(found[0].first))
        return self._beside({name: self.grid.cells[name][starts] for name in self.by}, columns)

    def letters(self, adjust: str) -> list[str]:
        pairs = zip(self.families, self._compared(None, adjust), strict=True)
        values = self.means.values
        return [
            own for at, found in pairs for own in compact_letters(values[at], found, self.alpha)
        ]

    def describe(self) -> Document:
        names = self.labels(self.grid.named, ", ") if self.grid.named else ["All"]
        keys = "mean", "std_error", "lower", "upper"
        rows = list(zip(names, *(map(number, self.estimates[key]) for key in keys), strict=True))
        percentages = f"{50 * self.alpha:g}%", f"{100 - 50 * self.alpha:g}%"
        table = Table(rows, (", ".join(self.grid.named), "mean", "std. error", *percentages))
        notes = [Paragraph(" ".join(own))] if (own := self.conditions()) else []
        return Document([Heading(self.quantity), table, *notes])

    def conditions(self) -> list[str]:
        """A sentence on what the means are averaged over, and one on what is held."""
        grid, sentences, role = self.grid, [], OTHER_PARTS.get(self.kind)
        others = [name for name in grid.values if name not in grid.named]
        if role is not None:  # which the other parts' columns do not move
            specification = self.fitted.encoding.specification
            formula = specification.formulas.get(role)
            read = specification.columns_of(formula.predictors if formula else [])
            others = [name for name in others if name in read]
        if averaged := [name for name in others if name in grid.averaged]:
            sentences.append(f"Averaged over {', '.join(averaged)}.")
        if held := [f"{n} = {shown(grid.values[n][0], 4)}" for n in others if n not in averaged]:
            sentences.append(f"At {', '.join(held)}.")
        return sentences

    def _compared(self, control: int | None, adjust: str) -> list[Pairs]:
        check_choice("adjust", adjust, ADJUSTMENTS)
        size = self.family_size
        if size < 2:
            raise DataError(
                "There is only one mean in each group, and so nothing to compare. For a number, "
                'give the values to compare, as in means("x", at={"x": [0, 1]}).'
            )
        count = self.grid.count * (size - 1) // 2 if control is None else 0
        if count > limits.MAX_PAIRS:
            raise DataError(
                f"These means make {count:,} pairs; the limit is {limits.MAX_PAIRS:,}. Compare "
                "them with a control, by against=."
            )
        return [
            compare_means(self.fitted, self.means.take(own), control, adjust, self.alpha)
            for own in self.families
        ]

    def _control(self, against: Any) -> int:
        """Its place in a family. With several factors it has a level of each."""
        given = [against] if len(self.compared) == 1 else against
        if not isinstance(given, list | tuple) or len(given) != len(self.compared):
            raise ValueError(f"against needs a level of each of {list(self.compared)}, in a tuple.")
        place, stride = 0, 1
        for name, level in zip(self.compared, given, strict=True):
            place += stride * int(read_levels(self.grid.values[name], name, [level])[0])
            stride *= len(self.grid.values[name])
        return place

    def _beside(self, cells: Mapping[str, Codes], columns: Mapping[str, Any]) -> pd.DataFrame:
        """A factor that is named like one of the columns gets a trailing underscore."""
        factors = {
            name + "_" * (name in columns): [self.grid.values[name][code] for code in codes]
            for name, codes in cells.items()
        }
        return pd.DataFrame({**factors, **columns})


def shown(value: object, digits: int = 10) -> str:
    """A level as it is, and a covariate's value with these significant digits."""
    if not isinstance(value, float):
        return str(value)
    return f"{value:.0f}" if 10**digits <= abs(value) < 1e12 else f"{value:.{digits}g}"


def effect_table(
    fitted: Fitted, change: Change, logs: Linearised, scale: str, alpha: float
) -> pd.DataFrame:
    """`logs` are those of the average means. Both scales test that the log ratio is 0."""
    name, (first, *others) = change.name, change.values
    labels = [
        f"{name}: {value:+g}" if change.is_shift else versus(name, value, first) for value in others
    ]
    before, after = logs.take(np.zeros(len(others), np.intp)), logs.take(slice(1, None))
    log_ratios = after.minus(before)
    errors, df = log_ratios.errors(fitted)
    tests = Coefficients(tuple(labels), log_ratios.values, errors, df)
    if scale == "ratio":
        with np.errstate(over="ignore"):
            estimate, lower, upper = np.exp([tests.values, *tests.interval(alpha)])
        errors = errors * estimate
    else:
        estimate, errors, lower, upper = differences(fitted, before, after, alpha)
    columns = {"estimate": estimate, "std_error": errors, "lower": lower, "upper": upper}
    return pd.DataFrame({**columns, "pvalue": tests.pvalues, "df": df}, labels)
