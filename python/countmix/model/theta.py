"""The core's `theta` for parameters given as the result names them."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from countmix.formula.design import Design, Sample
from countmix.model.families import Family
from countmix.model.probes import find_null_space
from countmix.model.theta_layout import FactorLayout, ThetaLayout, same_term
from countmix.tables.arrays import Floats

LOGIT_OF_ZERO = -700.0  # its probability is 1e-304


def pack_theta(
    family: Family,
    sample: Sample,
    params: Any,
    sd: Any,
    dispersion: float | None,
    corr: Mapping[str, Any] | None,
    zero_params: Any,
) -> Floats:
    """A coefficient of NaN, which is how a result shows a dropped column, counts as 0."""
    encoding = sample.encoding
    layout = ThetaLayout.of(family, encoding)
    theta = np.zeros(layout.size)
    beta = _vector("params", params, encoding.fixed.names)
    gamma = _vector("zero_params", zero_params, encoding.zero.names if encoding.zero else ())
    if np.isinf(beta).any() or np.isposinf(gamma).any():
        raise ValueError("The likelihood cannot be evaluated at infinite coefficients.")
    _refuse_unknown("params", beta, sample.design)
    if sample.zero_design is not None and not np.isneginf(gamma).any():
        _refuse_unknown("zero_params", gamma, sample.zero_design)
    theta[layout.count] = np.nan_to_num(beta)
    theta[layout.zero] = np.nan_to_num(gamma, neginf=LOGIT_OF_ZERO)

    sds = _spreads("sd", sd, layout.sd_names)
    own = _spreads("dispersion", dispersion, [family.symbol] if family.symbol else [])
    if family.has_row_effect:
        own, sds = sds[:1] ** 2, sds[1:]
    if layout.family is not None:
        theta[layout.family] = own[0]

    corr = corr or {}
    if unknown := set(corr) - {grouping.name for grouping in encoding.groupings}:
        raise ValueError(f"corr names {sorted(unknown)}, which the model does not group by.")
    for part in layout.factors:
        mine, sds = np.split(sds, [len(part.grouping.effects)])
        theta[part.place] = _factor(part, mine, corr.get(part.grouping.name))[part.entries]
    return theta


def _refuse_unknown(argument: str, values: Floats, design: Design) -> None:
    unknown = np.count_nonzero(np.isnan(values))
    if unknown and unknown > find_null_space(design, 1).shape[1]:
        raise ValueError(
            f"{argument} has NaN for columns that are not collinear, as after separation. The "
            "likelihood cannot be evaluated there."
        )


def _vector(argument: str, given: Any, names: Sequence[str]) -> Floats:
    """Labelled values are matched by name, and others by position."""
    if isinstance(given, Mapping | pd.Series):
        if set(given.keys()) != set(names):
            raise ValueError(f"{argument} must name {list(names)}, not {list(given.keys())}.")
        given = [given[name] for name in names]
    values = np.atleast_1d(np.asarray([] if given is None else given, dtype=np.float64))
    if values.size and not names:
        raise ValueError(f"This model has no {argument}.")
    if values.shape != (len(names),):
        raise ValueError(f"{argument} needs a value for each of {list(names)}; got {values.size}.")
    return values


def _spreads(argument: str, given: Any, names: Sequence[str]) -> Floats:
    values = _vector(argument, given, names)
    if not np.all(np.isfinite(values) & (values >= 0)):
        raise ValueError(f"{argument} must be finite and not negative, not {values.tolist()}.")
    return values


def _factor(part: FactorLayout, sd: Floats, given: Any) -> Floats:
    """A lower-triangular root of the whitened covariance, which may be singular."""
    grouping = part.grouping
    label, linked = f"corr[{grouping.name!r}]", same_term(grouping)
    if given is None and linked.sum() > len(sd):
        raise ValueError(f"{label} is needed: the effects of {grouping.name!r} are correlated.")
    if isinstance(given, pd.DataFrame):
        given = given.loc[list(grouping.effects), list(grouping.effects)]
    corr = np.eye(len(sd)) if given is None else np.asarray(given, dtype=np.float64)
    if corr.shape != linked.shape:
        raise ValueError(f"{label} must have shape {linked.shape}, not {corr.shape}.")
    corr = np.where(np.outer(sd > 0, sd > 0), corr, np.eye(len(sd)))
    if not (
        np.allclose(corr, corr.T * linked)
        and np.allclose(corr.diagonal(), 1)
        and np.linalg.eigvalsh(corr)[0] > -1e-8
    ):
        raise ValueError(f"{label} must be a correlation matrix, with 0 between separate terms.")

    factor = np.zeros_like(corr)
    for term in set(grouping.terms):
        members = np.equal(grouping.terms, term)
        block = np.ix_(members, members)
        values, vectors = np.linalg.eigh(corr[block])
        root = sd[members, None] * vectors * np.sqrt(np.maximum(values, 0))
        upper = np.linalg.qr(np.linalg.solve(grouping.transform[block], root).T).R
        factor[block] = upper.T * np.where(upper.diagonal() < 0, -1, 1)
    return factor
