"""The result of `Fit.means`."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import pandas as pd

from countmix.output.plots.mean_plots import draw_means
from countmix.output.report.document import Document, Summarised
from countmix.output.report.mean_tables import MeanTable

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False, repr=False)
class MarginalMeans(Summarised):
    """Means by level, which print as a table. They are compared within each level of `by`."""

    _means: MeanTable

    @property
    def table(self) -> pd.DataFrame:
        """A row for each mean: the factors, `mean`, `std_error`, `lower`, `upper` and `df`."""
        return self._means.frame()

    def pairs(self, adjust: str = "tukey", against: Any = None) -> pd.DataFrame:
        """The ratio of each pair of means, or for `kind="zero"` their odds ratio.

        Args:
            adjust: "tukey", "holm" or "none", for the p-values and the intervals. Holm's intervals
                are Bonferroni's. Against a control, "tukey" gives Sidak's adjustment.
            against: A control, to compare each of the others with. With several factors, a tuple
                of their levels.

        Returns:
            Any `by` factors, `contrast` (such as "A / B"), `ratio`, `std_error`, `lower`, `upper`,
            `pvalue` and `df`.

        Example:
            >>> fit.means("spray").pairs("holm", against="A")
        """
        return self._means.pairs(adjust, against)

    def letters(self, adjust: str = "tukey") -> pd.DataFrame:
        """A compact letter display: means that share no letter differ.

        Args:
            adjust: As in `pairs`. The level of the tests is the `alpha` of `means`.

        Returns:
            `table` with a column `letters`, in which the lowest mean has "a".

        Example:
            >>> fit.means("spray").letters()[["spray", "mean", "letters"]]
        """
        return self.table.assign(letters=self._means.letters(adjust))

    def plot(self, *, letters: bool = False) -> Figure:
        """The means with their intervals, in a colour for each level of `by`.

        Args:
            letters: Whether to write Tukey's `letters` above them.

        Returns:
            A matplotlib figure.

        Example:
            >>> fit.means("spray").plot(letters=True).savefig("means.pdf")
        """
        written = self._means.letters("tukey") if letters else None
        return draw_means(self._means, written, with_data=False)

    def summary(self) -> Document:
        """The table of means.

        Returns:
            A report that prints as text, and has `as_text()`, `as_html()` and `as_latex()`.

        Example:
            >>> fit.means("spray").summary().as_latex()
        """
        return self._means.describe()
