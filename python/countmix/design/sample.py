"""The prepared training rows."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from countmix.data.arrays import Codes, Floats
from countmix.design.encoding import Encoding
from countmix.design.rows import Predictors

if TYPE_CHECKING:
    from countmix import _core


@dataclass(frozen=True, eq=False)
class Sample(Predictors):
    """Validated rows and their encoding. Preparing one warns with each of its `notes`."""

    y: Floats | None
    """None if the formula has no response."""
    weights: Floats | None
    """Positive whole numbers: rows of weight zero are left out."""
    clusters: Codes | None
    """Codes 0 to G - 1 of the `cluster` argument."""
    row_effect: bool
    """A random intercept with one level per row was taken as the row effect, and removed."""
    notes: tuple[str, ...]
    """Sentences on dropped rows and suspect offsets."""
    encoding: Encoding

    @property
    def nobs(self) -> int:
        """The number of rows, counting each as often as its weight."""
        return self.placement.count if self.weights is None else int(self.weights.sum())

    def with_counts(self, y: Any) -> Sample:
        """The sample for another response, which has the input's length. Its rows may differ."""
        raise NotImplementedError

    def core_rows(self, threads: int) -> _core.Rows:
        raise NotImplementedError


def prepare(
    formula: str,
    data: Any,
    *,
    family: str = "olre",
    exposure: Any = None,
    offset: Any = None,
    freq_weights: Any = None,
    zero_inflation: str | None = None,
    cluster: Any = None,
    missing: str = "drop",
    context: Mapping[str, Any] | None = None,
) -> Sample:
    raise NotImplementedError


def prepare_arrays(
    y: Any,
    X: Any,
    groups: Mapping[str, Any] | None = None,
    *,
    family: str = "olre",
    exposure: Any = None,
    offset: Any = None,
    freq_weights: Any = None,
    zero_inflation: str | None = None,
    cluster: Any = None,
    missing: str = "drop",
) -> Sample:
    """X is used as it is (no intercept is added); its columns keep their names, or are x0, x1..."""
    raise NotImplementedError
