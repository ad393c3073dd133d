"""The four diagnostics of `Fit.plot`."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
from numpy.random import Generator
from scipy.special import expit

from countmix.diagnostics.conditional import Conditional
from countmix.diagnostics.frequencies import frequencies
from countmix.model.fitted import Fitted
from countmix.output.plots import marks, style
from countmix.output.plots.residual_plots import Residuals, draw_qq, draw_trend
from countmix.tables.arrays import Flags, Floats

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

MOST_BARS = 30
NEGLIGIBLE = 1e-6
"""A row gets so small a chance of passing the zero part, or of exceeding a truncated count of 1,
only where a coefficient has run off."""
# No user's text is in this figure, so the labels' sizes are known. An automatic layout would
# take as long as the drawing.
MARGINS = {
    "left": 0.1,
    "right": 0.975,
    "bottom": 0.085,
    "top": 0.93,
    "wspace": 0.26,
    "hspace": 0.45,
}
TITLES = (
    "(a) Normal QQ plot",
    "(b) Residuals against fitted",
    "(c) Hanging rootogram",
    "(d) Variance against mean",
)


def diagnostics(fitted: Fitted, rng: Generator) -> Figure:
    residuals = Residuals.of(fitted, rng)
    mean, variance = residuals.given.moments()
    placed = _can_vary(residuals.given, mean, variance)[residuals.rows]
    rows = residuals.rows[placed]
    em = style.pyplot().rcParams["font.size"] / 72
    figure, grid = style.subplots(2, 2, (63 * em, 50 * em), "none", gridspec_kw=MARGINS)
    qq, trend, rootogram, spread = grid.flat
    draw_qq(qq, residuals)
    _draw_rootogram(rootogram, residuals.given)
    if len(rows):
        draw_trend(trend, mean[rows], residuals.values[placed], log_x=True)
        style.log_axis(trend, "x")
        _draw_variance(spread, fitted.training.counts[rows], mean[rows], variance[rows])
    trend.set(xlabel="Fitted mean", ylabel=residuals.name)
    spread.set(xlabel="Fitted mean", ylabel="Variance")
    for axes, title in zip(grid.flat, TITLES, strict=True):
        axes.set_title(title, loc="left", fontsize="medium", fontweight="bold", pad=1.9 * 72 * em)
    return figure


def _can_vary(given: Conditional, mean: Floats, variance: Floats) -> Flags:
    """A separated row's count is certain, and its variance of 0 has no place on a log axis."""
    can_vary = variance > NEGLIGIBLE if given.fitted.distribution.wrapper.truncates else mean > 0
    if given.linear.zeta is not None:
        can_vary &= expit(-given.linear.zeta) > NEGLIGIBLE
    return can_vary


def _starts(y: Floats) -> Floats:
    """A bar for each count if they are few; otherwise ranges that widen, with zeros apart."""
    top = np.floor(np.quantile(y, 0.999, method="higher"))
    if top < MOST_BARS:
        return np.arange(top + 2)
    low = np.floor(np.quantile(y[y >= 1], 0.001, method="lower"))
    # Rounding leaves widths such as 1, 2, 1, 2, which would make a smooth curve jagged.
    widths = np.sort(np.diff(np.geomspace(low, max(top, low + 1), MOST_BARS - 2).round()))
    return np.union1d([0.0, float(y.min() < 1), low], low + np.cumsum(widths))


def _draw_rootogram(axes: Axes, given: Conditional) -> None:
    starts = _starts(given.fitted.training.counts)
    if not given.fitted.distribution.wrapper.allows_zeros:
        starts = np.unique(np.maximum(starts, 1))
    found = frequencies(given, starts)
    observed, expected = np.sqrt(found.observed), np.sqrt(found.expected)
    places = np.arange(len(found.starts))
    axes.use_sticky_edges = False
    axes.bar(places, observed, 0.85, expected - observed, color=style.SKY, label="Observed")
    axes.plot(places, expected, "o-", color=style.VERMILION, ms=3, lw=1.4, label="Expected")
    axes.axhline(0, color="black", linewidth=0.7)
    digits = 3 + int(np.log10(found.starts[-1] / max(found.starts[-1] - found.starts[-2], 1)))
    labels = [style.short_number(float(f"{start:.{digits - 1}e}")) for start in found.starts]
    step = len(places) * (2 + max(map(len, labels))) // 36 + 1
    axes.set_xticks(places[::step], labels[::step])
    ranges = np.diff(found.starts).max() > 1
    axes.set(xlabel="Count (start of each bar's range)" if ranges else "Count", ylabel="√Frequency")
    style.legend(axes)


def _draw_variance(axes: Axes, y: Floats, mean: Floats, variance: Floats) -> None:
    """The model's variance is averaged over the same rows as the squared residuals."""
    columns = mean, (y - mean) ** 2, variance
    binned = [[column[part].mean() for column in columns] for part in marks.bins(mean, 30)]
    centre, observed, expected = np.transpose(binned)
    seen = np.where(observed > 1e-12 * expected, observed, np.nan)
    marker = "_" if len(centre) == 1 else ""
    axes.plot(centre, seen, "o", color=style.BLUE, ms=4.5, zorder=3, label="Observed")
    axes.plot(centre, expected, color=style.VERMILION, marker=marker, ms=20, label="Model")
    axes.plot(centre, centre, "--", color="black", lw=0.8, marker=marker, ms=20, label="Poisson")
    style.log_axis(axes, "x")
    style.log_axis(axes, "y")
    style.legend(axes)
