"""From a formula and data to the arrays that the core fits, and the same encoding for new data."""

from countmix.design.encoding import Encoding, GroupingEncoding, Layout
from countmix.design.rows import Design, Grouping, Placement, Predictors
from countmix.design.sample import Sample, prepare, prepare_arrays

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
