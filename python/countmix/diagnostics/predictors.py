"""Each predictor's values by training row, read back from the design, since no frame is kept."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass

import numpy as np

from countmix.formula.design.readback import dense_column, factor_codes
from countmix.formula.design.variables import Categorical
from countmix.model.fitted import Fitted
from countmix.tables.arrays import Codes, Floats


@dataclass(frozen=True, eq=False)
class NumericPredictor:
    name: str
    values: Floats


@dataclass(frozen=True, eq=False)
class FactorPredictor:
    name: str
    codes: Codes
    levels: tuple[Hashable, ...]


Predictor = NumericPredictor | FactorPredictor


def predictors(fitted: Fitted) -> Iterator[Predictor]:
    """The variables of the count part. A spline, or an interaction whose variables do not all
    have terms of their own, is given by its fitted effect."""
    layout, design = fitted.encoding.fixed, fitted.training.design
    alone = {block[0][0] for block, _ in layout.blocks if len(block) == 1}
    for block, span in layout.blocks:
        names = [text for text, _ in block]
        if len(block) != 1 and alone.issuperset(names):
            continue
        variable = layout.variables[names[0]]
        if len(block) == 1 and isinstance(variable, Categorical):
            yield FactorPredictor(names[0], factor_codes(design, variable, span), variable.levels)
        elif span[0] in design.positions[design.coded_width :] and (
            len(span) == 1 or (len(block) == 1 and names[0].startswith("poly("))
        ):
            yield NumericPredictor(layout.names[span[0]], dense_column(design, span[0]))
        else:
            beta = np.zeros(design.width)
            beta[span] = fitted.estimates.theta[span]
            effect = design.core().times(beta, fitted.options.workers)
            yield NumericPredictor(f"effect of {':'.join(names)}", effect)
