"""Makes likelihoods comparable: the same counts, integrated in the same way."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from countmix.errors import DataError
from countmix.formula.design import Sample
from countmix.model.fitted import Fitted
from countmix.model.integration import EXACT
from countmix.model.options import Options
from countmix.model.training import training_rows


def on_common_scale(fits: Sequence[Fitted]) -> list[Fitted]:
    """Those that were refitted are new objects, and the rest are returned as they came.

    Fits that all asked for one method keep it. Otherwise each is brought to the default, which is
    exact or nearly so.
    """
    for number, fitted in enumerate(fits, 1):
        if not fitted.family.has_likelihood:
            raise ValueError(
                f'family="{fitted.family.name}" has no likelihood to compare. Use family="nb1", '
                "whose variance is likewise linear."
            )
        if fits[0].sample is None or fitted.sample is None:
            _check_same_checksum(fits[0], fitted, number)
        else:
            _check_same_counts(fits[0].sample, fitted.sample, number)
    asked = {(fitted.options.method, fitted.options.nodes) for fitted in fits}
    if len(asked) == 1 and fits[0].options.method != "auto":
        return _floored_alike(fits)
    return [_by_default_method(fitted) for fitted in fits]


def _floored_alike(fits: Sequence[Fitted]) -> list[Fitted]:
    """If one Laplace approximation was floored, so are the others."""
    if not any(fitted.integration.floored for fitted in fits):
        return list(fits)
    return [
        _refitted(fitted, fitted.options, floored=True)
        if "laplace" in fitted.integration.name and not fitted.integration.floored
        else fitted
        for fitted in fits
    ]


def _check_same_counts(first: Sample, other: Sample, number: int) -> None:
    if (len(first.counts), first.nobs) != (len(other.counts), other.nobs):
        raise DataError(
            f"The fits use different rows: {first.nobs:,} in the first and {other.nobs:,} in fit "
            f"{number}, so their likelihoods cannot be compared. If missing values are the cause, "
            "drop the incomplete rows and fit every model to the rest."
        )
    a, b = first.placement, other.placement
    if a.length == b.length and a.kept is not None and np.any(a.kept != b.kept):
        raise DataError(
            f"The first fit and fit {number} left out different rows, so their likelihoods cannot "
            "be compared. Drop the incomplete rows and fit every model to the rest."
        )
    if not (
        np.array_equal(first.counts, other.counts) and np.array_equal(first.powers, other.powers)
    ):
        raise DataError(
            f"The first fit and fit {number} have different responses, weights or orders of rows, "
            "so their likelihoods cannot be compared."
        )


def _check_same_checksum(first: Fitted, other: Fitted, number: int) -> None:
    checksums = {training_rows(fit).checksum(fit) for fit in (first, other)}
    if len(checksums) > 1:
        raise DataError(
            f"The first fit and fit {number} have different rows, responses, weights or orders of "
            "rows, so their likelihoods cannot be compared. If missing values are the cause, drop "
            "the incomplete rows and fit every model to the rest."
        )


def _by_default_method(fitted: Fitted) -> Fitted:
    now = fitted.integration
    rows_agree = not fitted.family.has_row_effect or now.row_nodes == EXACT
    groups_agree = not fitted.encoding.groupings or now.group_nodes == EXACT
    if fitted.options.method == "auto" or (rows_agree and groups_agree):
        return fitted
    return _refitted(fitted, replace(fitted.options, method="auto", nodes=None), floored=False)


def _refitted(fitted: Fitted, options: Options, *, floored: bool) -> Fitted:
    return training_rows(fitted).refit(fitted, options, floored=floored)
