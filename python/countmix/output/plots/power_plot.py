"""Power against the size of a study."""

from __future__ import annotations

from typing import TYPE_CHECKING

from countmix.output.plots import style
from countmix.output.report.power_tables import PowerReport

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def draw_power(report: PowerReport, target: float) -> Figure:
    curve = report.curve
    figure, (axes,) = style.panels(1, 1, (5.2, 3.6))
    axes.axhline(target, color=style.GREY, linewidth=0.8, linestyle="--", zorder=1)
    axes.vlines(curve.sizes, *curve.limits, color=style.BLUE, linewidth=1.5, clip_on=False)
    axes.plot(curve.sizes, curve.power, "o-", color=style.BLUE, mec="white", clip_on=False)
    axes.set_ylim(0, 1)
    axes.locator_params(axis="x", integer=True)
    axes.xaxis.set_major_formatter(style.short_number)
    axes.yaxis.set_major_formatter("{x:.0%}")
    axes.set_xlabel(style.wrapped(report.size_label), **style.PLAIN)
    axes.set_ylabel("Power")
    note = style.wrapped(f"{report.heading}, with 95% intervals.", 64)
    axes.set_title(note, loc="left", fontsize="small", color=style.GREY, pad=8, **style.PLAIN)
    return figure
