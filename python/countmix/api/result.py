"""The result of a fit: its estimates, with predictions, checks, plots and reports."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from countmix.api.check_result import Checks
from countmix.api.reporting import FitReports, check_new_rows
from countmix.arguments import check_alpha, check_choice, check_repeats, read_seed
from countmix.diagnostics import influence, residuals
from countmix.diagnostics.checks.labelling import read_groups, read_time
from countmix.diagnostics.checks.run import run_checks
from countmix.formula.design import Predictors
from countmix.model.assumptions import Assumptions
from countmix.model.training import training_rows
from countmix.output.plots import forests, panel
from countmix.output.plots.influence_plot import influence as influence_figure
from countmix.output.plots.residual_plots import by_predictor
from countmix.output.report import summary, tables
from countmix.output.report.document import Document, Summarised
from countmix.output.saving import envelope
from countmix.predict import means, simulation
from countmix.predict.count_intervals import count_interval
from countmix.predict.mean_intervals import mean_interval
from countmix.streaming.sources import as_source
from countmix.tables.arrays import Floats

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False, repr=False)
class Fit(FitReports, Summarised):
    """A fitted count model. It is immutable: every series and frame that it returns is a copy."""

    @property
    def fittedvalues(self) -> pd.Series[float]:
        """The training rows' expected counts, as from `predict()`."""
        return self.predict()

    @property
    def row_effects(self) -> pd.DataFrame:
        """Each row's own effect on the log rate: its `mode`, and its `std_error` given the data."""
        fitted = self._fitted
        if not fitted.family.has_row_effect:
            raise ValueError(f'family="{self.family}" has no row effect; family="olre" has.')
        found, index = training_rows(fitted).row_effects(fitted)
        return pd.DataFrame({"mode": found[:, 0], "std_error": np.sqrt(found[:, 1])}, index)

    def predict(
        self,
        data: Any = None,
        kind: str = "conditional",
        scale: str = "response",
        exposure: Any = None,
        offset: Any = None,
        *,
        row_effect: str = "estimated",
    ) -> pd.Series[float]:
        """Expected counts for the rows of `data`, or for the training rows.

        Args:
            data: New rows, as any table or source that `fit` takes.
            kind: "conditional" uses what the counts say of known clusters, and averages over
                other effects. "marginal" averages over them all, and "typical" sets them all to
                zero. "zero" gives the probability of a structural zero, or under a hurdle of any
                zero. "dispersion" gives alpha, phi or the row effect's sd.
            scale: "link" gives the log of the prediction, or the logit of that probability.
            exposure: For the new rows, if they have no column of the model's name for it.
            offset: Likewise.
            row_effect: How a row effect is averaged over. "estimated" uses the smearing
                factor, which is estimated from the rows. "normal" uses exp(sd**2 / 2).

        Returns:
            A value for each row; NaN if the row is incomplete, or cannot be estimated.

        Example:
            >>> fit.predict(test, kind="marginal")
        """
        target = means.read_target(self._fitted, kind, scale, row_effect)
        check_new_rows(data, exposure, offset)
        fitted, each = self._fitted, partial(means.predict, target=target)
        if data is None:
            return training_rows(fitted).by_row(fitted, each, kind)
        if (source := as_source(data)) is not None:
            from countmix.streaming.prediction import for_new_rows  # needs pyarrow

            return for_new_rows(
                fitted, source, each, kind, {"exposure": exposure, "offset": offset}
            )
        rows = self._rows(data, kind, exposure, offset)
        return rows.placement.series(each(fitted, rows))

    def predict_interval(
        self,
        data: Any = None,
        kind: str = "conditional",
        of: str = "mean",
        alpha: float = 0.05,
        exposure: Any = None,
        offset: Any = None,
        *,
        row_effect: str = "estimated",
        keep_columns: bool = False,
    ) -> pd.DataFrame:
        """Predictions with intervals, for the mean or for a new count.

        Args:
            data: New rows, in place of the training rows.
            kind: As in `predict`.
            of: "mean" gives a confidence interval, and "count" a prediction interval.
            alpha: The share outside each interval.
            exposure: For `data`, if it has no column of the model's name for it.
            offset: Likewise.
            row_effect: As in `predict`.
            keep_columns: Whether the columns of `data` come first in the result.

        Returns:
            For each row: `mean`, which is what `predict` gives, with `lower` and `upper`.

        Example:
            >>> fit.predict_interval(test, of="count")
        """
        target = means.read_target(self._fitted, kind, "response", row_effect)
        check_choice("of", of, ("mean", "count"))
        rows = self._rows(data, kind, exposure, offset)
        interval = mean_interval if of == "mean" else count_interval
        limits = interval(self._fitted, rows, target, alpha)
        mean = means.predict(self._fitted, rows, target)
        values = rows.placement.spread(np.column_stack([mean, *limits]))
        found = pd.DataFrame(values, rows.placement.index, ["mean", "lower", "upper"])
        return tables.beside_columns(data, found) if keep_columns else found

    def simulate(
        self,
        n: int = 1,
        seed: Any = None,
        *,
        keep_clusters: bool = False,
        data: Any = None,
        params: Any = None,
        sd: Any = None,
        rho: Any = None,
        dispersion: float | None = None,
        exposure: Any = None,
        offset: Any = None,
    ) -> Floats:
        """New counts from the model, with every random effect drawn afresh.

        Args:
            n: The number of counts for each row.
            seed: For the draws.
            keep_clusters: Holds the clusters' effects as they were estimated.
            data: Planned rows, in place of the training rows.
            params: Coefficients to assume, as a dict with any of their names. Those of other parts
                are named like "zero: x".
            sd: Standard deviations to assume, likewise.
            rho: Likewise for each ar1() and bym().
            dispersion: The family's alpha or phi to assume.
            exposure: For `data`, if it has no column of the model's name for it.
            offset: Likewise.

        Returns:
            An array of the input's rows by `n`, as floats, with NaN in dropped rows.

        Example:
            >>> fit.simulate(100, data=plan, params={"treated": np.log(1.3)})
        """
        check_repeats(n)
        fitted, rng = self._fitted, read_seed(seed)
        if data is None or keep_clusters:
            rows = self._rows(data, "conditional", exposure, offset)
        else:
            _, rows = simulation.planned_rows(fitted, data, exposure, offset)
        truth = Assumptions(params, sd, dispersion, rho).applied(fitted)
        if keep_clusters and truth is not fitted:
            truth = replace(truth, gathered=fitted.gather())
        counts = simulation.simulate(truth, n, rng, keep_clusters=keep_clusters, rows=rows)
        return rows.placement.spread(counts.T)

    def residuals(self, kind: str = "quantile", seed: Any = None) -> pd.Series[float]:
        """The residuals of the training rows.

        Args:
            kind: "quantile" gives randomised quantile residuals, which are standard normal if the
                model is right. "pearson" and "deviance" are taken at the clusters' modes.
                "response" is the count less its predicted mean.
            seed: For the randomisation.

        Returns:
            A value for each row of the input, with NaN in dropped rows.

        Example:
            >>> fit.residuals("pearson")
        """
        values = residuals.residuals(self._fitted, kind, read_seed(seed))
        return self._fitted.training.placement.series(values)

    def influence(self, by: Any = None) -> pd.DataFrame:
        """How strongly each row, or each cluster, pulls on the coefficients.

        Args:
            by: The name of a grouping factor, or a label for each row. By default each row stands
                alone.

        Returns:
            `leverage` and `cooks_distance`, by row or by cluster.

        Example:
            >>> fit.influence("site").nlargest(3, "cooks_distance")
        """
        if by is None:
            placement = self._fitted.training.placement
            found = vars(influence.influence(self._fitted))
            return pd.DataFrame({k: placement.spread(v) for k, v in found.items()}, placement.index)
        codes, levels = influence.clusters_of(self._fitted, by)
        index = tables.level_index(levels, by if isinstance(by, str) else None)
        return pd.DataFrame(vars(influence.influence(self._fitted, codes)), index)

    def check(self, seed: Any = 0, groups: Any = None, time: Any = None) -> Checks:
        """Tests the fit's assumptions, and names the refit that cures each finding.

        Args:
            seed: Shifts a numerical integral, and so the p-values' later digits.
            groups: A table of labels, with the input's rows, to test for ignored dependence.
            time: A column of numbers or dates, or a predictor's name, along which to test for
                serial correlation. Predictors that put the rows in order are tested anyway.

        Returns:
            A report that prints its findings, and has `table`, `findings` and `remedy`.

        Example:
            >>> print(fit.check())
        """
        fitted, rng = self._fitted, read_seed(seed)
        labels = read_groups(groups, fitted.training.placement)
        return Checks(fitted, run_checks(fitted, labels, read_time(time, fitted), rng))

    def plot(self, seed: Any = None) -> Figure:
        """A QQ plot, residuals against fitted values, a rootogram, and variance against mean.

        Args:
            seed: For the randomised quantile residuals.

        Returns:
            A matplotlib figure.

        Example:
            >>> fit.plot(seed=1).savefig("diagnostics.png")
        """
        return panel.diagnostics(self._fitted, read_seed(seed))

    def plot_residuals(self, by: str | Sequence[str] | None = None, seed: Any = None) -> Figure:
        """Quantile residuals against predictors.

        Args:
            by: A predictor's name, or a list of them; by default every predictor.
            seed: For the randomised quantile residuals.

        Returns:
            A matplotlib figure.

        Example:
            >>> figure = fit.plot_residuals("x")
        """
        return by_predictor(self._fitted, by, read_seed(seed))

    def plot_influence(self, by: Any = None) -> Figure:
        """Cook's distance against leverage, and the ten largest distances.

        Args:
            by: As in `influence`.

        Returns:
            A matplotlib figure.

        Example:
            >>> figure = fit.plot_influence("site")
        """
        unit = "Row" if by is None else by if isinstance(by, str) else "Cluster"
        return influence_figure(self.influence(by), unit)

    def plot_rate_ratios(self, *combinations: Any, alpha: float = 0.05) -> Figure:
        """A forest plot of rate ratios.

        Args:
            *combinations: As in `contrast`; by default every coefficient but the intercept.
            alpha: The share outside each interval.

        Returns:
            A matplotlib figure.

        Example:
            >>> figure = fit.plot_rate_ratios()
        """
        if combinations:
            found = self.contrast(*combinations, alpha=alpha)
            return forests.rate_ratios(found[["rate_ratio", "ratio_lower", "ratio_upper"]], alpha)
        found = tables.rate_ratios(self._count, alpha)[["rate_ratio", "lower", "upper"]]
        return forests.coefficients(self._fitted.encoding.fixed, found, alpha)

    def plot_clusters(self, by: str | None = None, alpha: float = 0.05) -> Figure:
        """A forest plot of `random_effects`, as rate ratios.

        Args:
            by: The grouping factor to draw; by default each of them.
            alpha: The share outside each interval.

        Returns:
            A matplotlib figure.

        Example:
            >>> figure = fit.plot_clusters("site")
        """
        return forests.clusters(self._fitted, by, alpha)

    def summary(self, alpha: float = 0.05) -> Document:
        """The model, its estimates and its `notes`.

        Args:
            alpha: The share outside each interval.

        Returns:
            A report that prints as text, and has `as_text()`, `as_html()` and `as_latex()`.

        Example:
            >>> print(fit.summary())
        """
        check_alpha(alpha)
        return summary.summarise(self._fitted, self._of_means, self.notes, alpha)

    def tidy(self, alpha: float = 0.05) -> pd.DataFrame:
        """Every estimate of the model, in one frame.

        Args:
            alpha: The share outside each interval.

        Returns:
            A row for each estimate: `component`, `term`, `estimate`, `std_error`, `lower` and
            `upper`; and for coefficients `statistic` and `pvalue`.

        Example:
            >>> fit.tidy().to_csv("estimates.csv")
        """
        return tables.tidy(self._fitted, alpha)

    def rate_ratios(self, alpha: float = 0.05) -> pd.DataFrame:
        """The coefficients as ratios of rates, and as ratios of mean counts.

        The two can differ under a row effect, where the first compares typical rates, and under
        zero inflation, where it is the count part's. The intercept's row has the baseline rates.

        Args:
            alpha: The share outside each interval.

        Returns:
            exp(params) as `rate_ratio`, with `lower`, `upper` and `pvalue`; and `mean_ratio`, with
            `mean_lower` and `mean_upper`.

        Example:
            >>> fit.rate_ratios().loc["treated"]
        """
        of_means = tables.mean_ratios(self._of_means, alpha)
        ratios = pd.concat([tables.rate_ratios(self._count, alpha), of_means], axis=1)
        return ratios.loc[~self._fitted.encoding.fixed.in_curves]

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fit as versioned JSON, without its training rows, for `countmix.load`.

        Args:
            path: The file to write.

        Example:
            >>> fit.save("fit.json")
        """
        envelope.save(self._fitted, self._of_means, path)

    def __repr__(self) -> str:
        return f"<Fit {self.formula!r}: {self.family}, {self.nobs:,} rows, {self.status}>"

    def _rows(self, data: Any, kind: str, exposure: Any, offset: Any) -> Predictors:
        check_new_rows(data, exposure, offset)
        if data is None:
            return self._fitted.training
        return means.encode_for(self._fitted, kind, data, exposure, offset)


def load(path: str | os.PathLike[str], context: Mapping[str, Any] | None = None) -> Fit:
    """Open a saved fit. No code is run from the file.

    Args:
        path: A file that `Fit.save` wrote.
        context: The formula's own functions, if it has any.

    Returns:
        The fit. It predicts new rows, but has no training rows.

    Example:
        >>> fit.save("fit.json")
        >>> cm.load("fit.json").predict(test)
    """
    return Fit(envelope.load(path, context or {}))
