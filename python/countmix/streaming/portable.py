"""Copies of a fit that can be sent to the partitions."""

from dataclasses import replace

from countmix.formula.design import Sample
from countmix.model.fitted import Fitted


def portable(fitted: Fitted) -> Fitted:
    """For one thread, and without the training rows or their source."""
    return replace(fitted, options=replace(fitted.options, threads=1), sample=None, source=None)


def on_part(fitted: Fitted, part: Sample) -> Fitted:
    """The fit, as if this partition were its sample."""
    return replace(portable(fitted), encoding=part.encoding, sample=part, gathered=None)
