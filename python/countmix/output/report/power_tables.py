"""A power analysis in words and as a frame."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pandas as pd

from countmix.formula.design.planned import ROWS
from countmix.inference.hypotheses import RATIOS
from countmix.inference.planning.planned_test import PlannedTest
from countmix.inference.planning.power_curve import PowerCurve
from countmix.model.coefficients import reported_values
from countmix.model.fitted import Fitted
from countmix.output.report.document import Document, Heading, Paragraph, Table, number
from countmix.output.report.summary import title
from countmix.output.report.term_labels import coefficient_labels

MOST_NAMED = 6  # of a term's assumed ratios


@dataclass(frozen=True, eq=False)
class PowerReport:
    curve: PowerCurve
    unit: str
    tested: str
    """As a reader would name it."""
    notes: tuple[str, ...]

    @classmethod
    def of(
        cls, curve: PowerCurve, unit: str, truth: Fitted, test: PlannedTest, *, is_fitted: bool
    ) -> PowerReport:
        """`is_fitted` is whether the tested coefficients are the fit's own estimates."""
        own = test.places - truth.layout.places[test.role].start
        labels = np.array(list(coefficient_labels(truth.encoding.parts[test.role]).values()))[own]
        ratio = RATIOS[test.role].replace("_", " ")
        notes = [f"Each power is from {curve.runs:,} simulated studies, with {test.method}."]
        notes.append(f"Model: {title(truth)}.")
        if len(own) <= MOST_NAMED and not truth.encoding.parts[test.role].in_curves[own].any():
            with np.errstate(over="ignore"):
                ratios = np.exp(reported_values(truth)[test.places])
            named = "; ".join(
                f"{number(r, 3)} for {n}" for n, r in zip(labels, ratios, strict=True)
            )
            notes.append(f"The assumed {ratio} is {named}.")
        if is_fitted:
            notes.append(
                "The effect is the fit's own estimate, which is too large if the study was chosen "
                "for its result. Give the smallest effect that would matter in params=."
            )
        if curve.failed.any():
            notes.append(
                f"{curve.failed.sum():,} studies gave no test, and count as not rejecting."
            )
        tested = test.label if test.term else test.role.qualified(labels[0])
        return cls(curve, unit, tested, tuple(notes))

    @property
    def heading(self) -> str:
        return f"Power to detect {self.tested} at the {100 * self.curve.alpha:g}% level"

    @property
    def size_label(self) -> str:
        return self.unit.capitalize() if self.unit in (ROWS, "size") else f"Levels of {self.unit}"

    def frame(self) -> pd.DataFrame:
        curve, (lower, upper) = self.curve, self.curve.limits
        columns = {"power": curve.power, "lower": lower, "upper": upper}
        index = pd.Index(curve.sizes, name="size")
        return pd.DataFrame({**columns, "rows": curve.rows, "failed": curve.failed}, index)

    def describe(self) -> Document:
        curve = self.curve
        header = [self.size_label, "rows", "power", "2.5%", "97.5%"]
        columns = [[f"{count:,}" for count in own] for own in (curve.sizes, curve.rows)]
        columns += [[f"{share:.3f}" for share in own] for own in (curve.power, *curve.limits)]
        if self.unit == ROWS:
            del header[1], columns[1]
        table = Table(list(zip(*columns, strict=True)), header)
        return Document([Heading(self.heading), table, Paragraph(" ".join(self.notes))])
