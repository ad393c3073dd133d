"""What every figure shares. Style is set on each artist, so matplotlib's settings stay as found."""

from __future__ import annotations

import math
from collections.abc import Iterable
from itertools import cycle
from typing import TYPE_CHECKING, Any, Literal

from countmix.families import FAMILIES

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.axis import Axis
    from matplotlib.figure import Figure

# From Okabe and Ito's palette, which colour-blind readers can tell apart.
BLUE, VERMILION, GREEN, ORANGE, PURPLE = "#0072B2", "#D55E00", "#009E73", "#E69F00", "#CC79A7"
SKY, GREY, PALE = "#9CCBE8", "#666666", "#DDDDDD"
_COLOURS = (GREEN, VERMILION, "#999999", BLUE, ORANGE, PURPLE, "black")
FAMILY_MARKS = dict(zip(FAMILIES, zip(cycle(_COLOURS), cycle("^oDsvPX*")), strict=False))
"""A colour and a marker for each family."""

PLAIN: dict[str, Any] = {"parse_math": False, "usetex": False}
"""Text properties for users' labels, whose dollar signs are not mathematics."""
MOST_PANELS = 12


def pyplot() -> Any:
    try:
        import matplotlib.pyplot as plt
    except ImportError as error:
        raise ImportError('Plots need matplotlib: pip install "countmix[plot]"') from error
    return plt


def subplots(
    rows: int, columns: int, size: tuple[float, float], layout: str = "constrained", **options: Any
) -> tuple[Figure, Any]:
    """A new figure, and its axes as an array of rows by columns."""
    figure, grid = pyplot().subplots(
        rows, columns, figsize=size, squeeze=False, layout=layout, **options
    )
    for axes in grid.flat:
        axes.spines[["top", "right"]].set_visible(False)
    return figure, grid


def panels(
    wanted: int, columns: int, size: tuple[float, float], margin: float = 0, **options: Any
) -> tuple[Figure, list[Axes]]:
    """Up to `MOST_PANELS` axes of `size` inches each, with a title if more were wanted."""
    count = min(wanted, MOST_PANELS)
    columns = min(columns, count)
    rows = math.ceil(count / columns)
    figure, grid = subplots(rows, columns, (margin + size[0] * columns, size[1] * rows), **options)
    for spare in grid.flat[count:]:
        spare.remove()
    if wanted > count:
        figure.suptitle(f"The first {count} of {wanted:,} panels")
    return figure, list(grid.flat[:count])


def shortened(label: object, most: int = 44) -> str:
    """On one line, and without its middle if it is long: labels tend to differ at their ends."""
    text = " ".join(str(label).split())
    return text if len(text) <= most else f"{text[: most // 2]}…{text[1 - most // 2 :]}"


def name_ticks(axis: Axis, labels: Iterable[object], most: int = 44, **text: Any) -> None:
    """Labels the positions 0, 1, 2, ... with plain text."""
    names = [shortened(label, most) for label in labels]
    axis.set_ticks(range(len(names)), names, **PLAIN, **text)


def short_number(value: float, _position: object = None) -> str:
    """Such as 0.25, 1,500 and 2e6."""
    if value == 0 or 1e-3 <= abs(value) < 1e5:
        return f"{value:,.6g}"
    mantissa, exponent = f"{value:.5e}".split("e")
    return f"{float(mantissa):g}e{int(exponent)}"


def log_axis(axes: Axes, which: Literal["x", "y"], ticks: int = 6) -> None:
    """A log scale with a few round numbers on it, whatever its range. Call it after drawing."""
    from matplotlib import ticker

    axes.set(**{f"{which}scale": "log"})
    axis = axes.xaxis if which == "x" else axes.yaxis
    low, high = sorted(axis.get_view_interval())
    decades = math.log10(high) - math.log10(low)
    if decades < 0.6:  # over a wider range, even steps would crowd at the high end
        axis.set_major_locator(ticker.MaxNLocator(ticks - 1, steps=[1, 2, 5, 10]))
    else:
        steps = next((s for s in ((1, 2, 5), (1, 3)) if len(s) * decades <= ticks), (1,))
        subs = (1, 2, 3, 5) if decades < 0.9 else steps
        axis.set_major_locator(ticker.LogLocator(subs=subs, numticks=ticks + 1))
    axis.set_major_formatter(short_number)
    axis.set_minor_locator(ticker.NullLocator())


def legend(axes: Axes) -> None:
    """In a row between the axes and their title, where it cannot hide data."""
    axes.legend(
        loc="lower left",
        bbox_to_anchor=(0, 1),
        ncols=3,
        frameon=False,
        fontsize="small",
        borderaxespad=0,
        borderpad=0.2,
        columnspacing=1.2,
        handletextpad=0.5,
    )
