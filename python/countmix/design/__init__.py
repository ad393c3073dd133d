"""From a formula and data to the arrays that the core fits, and the same encoding for new data."""

from countmix.design.encoding import Encoding
from countmix.design.layout import Layout
from countmix.design.preparation import prepare, prepare_arrays
from countmix.design.random import GroupingEncoding
from countmix.design.rows import Design, Grouping, Placement, Predictors
from countmix.design.sample import Sample

__all__ = [
    "Design",
    "Encoding",
    "Grouping",
    "GroupingEncoding",
    "Layout",
    "Placement",
    "Predictors",
    "Sample",
    "prepare",
    "prepare_arrays",
]
