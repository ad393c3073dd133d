"""Estimates as labelled frames. Every call builds new ones, which the caller may change."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd

from countmix.formula.design import GroupingEncoding
from countmix.inference.curves import effective_df
from countmix.model.coefficients import (
    Coefficients,
    dispersion_error,
    part_coefficients,
    rho_error,
    sd_errors,
)
from countmix.model.degrees import critical_value, scarcest
from countmix.model.fitted import Fitted
from countmix.model.theta_layout import ROW_SD
from countmix.tables.arrays import Floats
from countmix.tables.columns import is_single
from countmix.tables.frames import Frame

SIDES = np.array([-1, 1])
TIDY_COLUMNS = (
    "component",
    "term",
    "estimate",
    "std_error",
    "statistic",
    "pvalue",
    "lower",
    "upper",
)


def tidy(fitted: Fitted, alpha: float) -> pd.DataFrame:
    rows: list[tuple[object, ...]] = []
    for role, part in fitted.encoding.parts.items():
        tested = _tested(role.label, part_coefficients(fitted, role), alpha)
        rows += compress(tested, ~part.in_curves)
    rows += [("edf", name, edf, *[np.nan] * 5) for name, edf in effective_df(fitted).items()]
    strata = _strata_of_sds(fitted)
    for component, term, estimate, error in spread_rows(fitted):
        stratum = strata[term] if component == "sd" else 0
        limits = _log_limits(estimate, error, fitted.estimates.strata[stratum], alpha)
        if component == "rho":  # which may be negative, so that it has no log
            limits = np.full(2, np.nan)
        rows.append((component, term, estimate, error, np.nan, np.nan, *limits))
    return pd.DataFrame(rows, columns=list(TIDY_COLUMNS))


def _strata_of_sds(fitted: Fitted) -> dict[str, int]:
    """Each one's row of `Estimates.strata`."""
    groupings = enumerate(fitted.encoding.groupings, 1)
    return {ROW_SD: 0} | {name: place for place, own in groupings for name in own.sd_names}


def _log_limits(estimate: float, error: float, stratum: Floats, alpha: float) -> Floats:
    """Wald's limits on the log scale, which take no refits. At a boundary only 0 is known."""
    if not (0 < estimate < np.inf):
        return np.array([0 if estimate == 0 else np.nan, np.nan])
    df, _ = scarcest(stratum[None])
    with np.errstate(over="ignore"):
        return np.asarray(estimate * np.exp(critical_value(alpha, df) * error / estimate * SIDES))


def _tested(component: str, found: Coefficients, alpha: float) -> Iterator[tuple[object, ...]]:
    columns = found.values, found.errors, found.statistics, found.pvalues, *found.interval(alpha)
    return ((component, *row) for row in zip(found.names, *columns, strict=True))


def spread_rows(fitted: Fitted) -> Iterator[tuple[str, str, float, float]]:
    """Component, term, estimate and standard error of each sd, correlation and dispersion."""
    layout = fitted.layout
    for name, sd, error in zip(layout.sd_names, fitted.sd, sd_errors(fitted), strict=True):
        yield "sd", name, sd, error
    for part in layout.factors:
        corr, name, effects = fitted.corr(part), part.grouping.name, part.grouping.effects
        for i, j in zip(*part.entries, strict=True):
            if i != j:
                yield "corr", f"{name}: {effects[j]}, {effects[i]}", corr[i, j], np.nan
    for part in layout.with_rho:
        yield "rho", part.grouping.name, fitted.rho(part), rho_error(fitted, part)
    if fitted.family.symbol is not None and fitted.dispersion is not None:
        yield "dispersion", fitted.family.symbol, fitted.dispersion, dispersion_error(fitted)


def rate_ratios(found: Coefficients, alpha: float) -> pd.DataFrame:
    return _ratios(found, alpha, ["rate_ratio", "lower", "upper"]).assign(pvalue=found.pvalues)


def mean_ratios(found: Coefficients, alpha: float) -> pd.DataFrame:
    return _ratios(found, alpha, ["mean_ratio", "mean_lower", "mean_upper"])


def _ratios(found: Coefficients, alpha: float, columns: list[str]) -> pd.DataFrame:
    with np.errstate(over="ignore"):
        ratios = np.exp([found.values, *found.interval(alpha)])
    return pd.DataFrame(ratios.T, list(found.names), columns)


def correlations(fitted: Fitted) -> dict[str, pd.DataFrame]:
    frames = {}
    for part in fitted.layout.factors:
        effects = list(part.grouping.effects)
        corr = fitted.corr(part)
        frames[part.grouping.name] = pd.DataFrame(corr, index=effects, columns=effects)
    return frames


def beside_columns(data: Any, found: pd.DataFrame) -> pd.DataFrame:
    """The columns of a table, and then those that were found for its rows."""
    if data is None:
        raise ValueError("keep_columns keeps those of new rows: pass data as well.")
    frame = Frame(data)
    if shared := [name for name in frame.names if name in found]:
        raise ValueError(f"The data already have a column {shared[0]!r}. Rename it.")
    if isinstance(data, pd.DataFrame):
        return data.assign(**{name: found[name].to_numpy() for name in found.columns})
    given = {name: frame.source(name) for name in frame.names}
    plain = {name: v if is_single(v) else pd.Series(v).array for name, v in given.items()}
    return pd.DataFrame({**plain, **{str(n): found[n].array for n in found}}, found.index)


def level_index(levels: Sequence[Hashable], name: str | None) -> pd.Index[Any]:
    """A level of a nested factor is a tuple, and stays one label."""
    return pd.Index(list(levels), name=name, tupleize_cols=False)


def random_effects(fitted: Fitted) -> dict[str, pd.DataFrame]:
    frames = {}
    for part, (modes, covariances) in zip(fitted.layout.factors, fitted.modes, strict=True):
        # A mode rests on its effect's covariances, so it is NaN if one of those is not identified.
        grouping, unknown = part.grouping, part.pairs(fitted.estimates.unestimable)
        to_user = np.where(unknown.any(axis=1, keepdims=True), np.nan, grouping.transform)
        variances = np.einsum("gij,ij->gi", to_user @ covariances, to_user)
        frames[grouping.name] = _effects(grouping, modes @ to_user.T, variances)
    if (by_row := fitted.row_grouping) and (named := fitted.findings.named_rows):
        own = _effects(by_row, named.modes[:, None], named.variances[:, None])
        if by_row.name in frames:  # which has slopes as well, as in (1 + x || area)
            both = pd.concat([own, frames[by_row.name]], axis=1)
            own = both[sorted(both.columns, key=lambda name: name.startswith("se("))]
        frames[by_row.name] = own
    return frames


def _effects(grouping: GroupingEncoding, modes: Floats, variances: Floats) -> pd.DataFrame:
    return pd.DataFrame(
        np.hstack([modes, np.sqrt(np.maximum(variances, 0))]),
        index=level_index(grouping.levels, grouping.factor),
        columns=[*grouping.effects, *(f"se({effect})" for effect in grouping.effects)],
    )
