"""Errors and coverage against the Pearson ratio. matplotlib is imported on first use."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import pandas as pd

from countmix.output.plots.style import FAMILY_MARKS, subplots
from countmix.study.experiment import MIXED_MODELS, PLAIN_MODELS

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

# Each measure's label, its Monte Carlo error and the value that it should have.
_MEASURES = {
    "type_1_error": ("Type I error (%)", "rejection_se", 5),
    "type_2_error": ("Type II error (%)", "rejection_se", None),
    "coverage": ("Coverage (%)", "coverage_se", 95),
}


def figures(table: pd.DataFrame) -> dict[str, Figure]:
    """The paper's figures. Bars are one Monte Carlo error.

    Args:
        table: A result of `thresholds`, or several of them concatenated.

    Returns:
        Matplotlib figures by name. Each design in the table gets "<design>-type-1" and
        "<design>-type-2", as its effects allow.

    Example:
        >>> table = cm.study.thresholds(ratios=[1, 2], beta1=0.01, replicates=50)
        >>> figure = cm.study.figures(table)["cross-sectional-type-1"]
    """
    if absent := {"design", "visits", "beta1", *_MEASURES} - set(table.columns):
        raise ValueError(f"This is not a result of thresholds: it lacks {sorted(absent)}.")
    drawn = {}
    for design, rows in table.groupby("design", sort=False):
        scenario = rows["source"].str.capitalize()
        if design == "longitudinal":
            scenario += rows["visits"].map({"baseline": " at baseline", "all": " at all visits"})
        for kind, error in (("type-1", "type_1_error"), ("type-2", "type_2_error")):
            scored = rows.assign(scenario=scenario)[rows[error].notna()]
            panels = [
                (part, measure, f"β₁ = {beta1}\n")
                for beta1, part in scored.groupby("beta1")
                for measure in (error, "coverage")
            ]
            if panels:
                drawn[f"{design}-{kind}"] = _grid(panels, f"{str(design).capitalize()} design")
    return drawn


def coverage_figure(table: pd.DataFrame) -> Figure:
    rows = table.assign(scenario=table["source"].str.capitalize())
    return _grid([(rows, "coverage", "")], "Coverage of 95% intervals")


def _grid(panels: Sequence[tuple[pd.DataFrame, str, str]], title: str) -> Figure:
    """A row of axes for each (rows, measure, caption), and a column for each scenario."""
    shown = pd.concat([rows for rows, _, _ in panels])
    scenarios, ratios = shown["scenario"].unique(), sorted(shown["target_ratio"].unique())
    size = (max(7.0, 3.4 * len(scenarios)), 1.2 + 2.1 * len(panels))
    figure, grid = subplots(len(panels), len(scenarios), size, sharex=True, sharey="row")
    for line, (rows, measure, caption) in zip(grid, panels, strict=True):
        for axes, scenario in zip(line, scenarios, strict=True):
            _draw(axes, rows[rows["scenario"] == scenario], measure, ratios)
        line[0].set_ylabel(caption + _MEASURES[measure][0])
    for top, bottom, scenario in zip(grid[0], grid[-1], scenarios, strict=True):
        top.set_title(scenario, fontsize="medium")
        bottom.set_xticks(range(len(ratios)), [f"{ratio:g}" for ratio in ratios])
        bottom.set_xlabel("Pearson ratio")
    lines: dict[str, Any] = {
        label: handle
        for axes in grid.flat
        for handle, label in zip(*axes.get_legend_handles_labels(), strict=True)
    }
    models = [model for model in (*PLAIN_MODELS, *MIXED_MODELS) if model in lines]
    handles = [lines[model] for model in models]
    figure.legend(handles, models, loc="outside lower center", ncols=4, frameon=False)
    figure.suptitle(title)
    return figure


def _draw(axes: Axes, rows: pd.DataFrame, measure: str, ratios: Sequence[float]) -> None:
    _, error, nominal = _MEASURES[measure]
    if nominal is not None:
        axes.axhline(nominal, color="black", linewidth=0.6)
    for model, own in rows.sort_values("target_ratio").groupby("model"):
        family, _, mixed = str(model).partition("-")
        colour, marker = FAMILY_MARKS[family]
        axes.errorbar(
            [ratios.index(ratio) for ratio in own["target_ratio"]],
            own[measure],
            own[error],
            label=str(model),
            color=colour,
            marker=marker,
            markersize=3.5,
            markerfacecolor="white" if mixed else colour,
            linestyle="--" if mixed else "-",
            linewidth=1.1,
            elinewidth=0.5,
        )
