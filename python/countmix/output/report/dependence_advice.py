"""The refit that allows for rows which depend on each other, through a label or in time."""

import math

import numpy as np

from countmix.diagnostics.checks.labelling import Labelling, is_nested
from countmix.diagnostics.checks.run import Check
from countmix.families import NB1
from countmix.formula.parts import Role
from countmix.model.fitted import Fitted
from countmix.model.fitting import score_clusters
from countmix.output.report.check_remedies import (
    Advice,
    quoted,
    with_family,
    with_term,
    written,
)
from countmix.tables.arrays import Codes

TIME_BLOCKS = 6
"""Few long blocks are nearly independent, and the tests allow for their small number."""

_ALLOWED_FOR = Advice(words="The errors are clustered so that the tests allow for it already.")


def for_dependence(fitted: Fitted, check: Check) -> Advice:
    labels, encoding = check.labels, fitted.encoding
    assert labels is not None
    if _is_within_error_clusters(fitted, labels.codes):
        return _ALLOWED_FOR
    present = {grouping.name for grouping in encoding.groupings if "Intercept" in grouping.effects}
    roles = [Role.COUNT, Role.ZERO] if encoding.wrapper.has_zero_part else [Role.COUNT]
    lacking = [role for role in roles if role.qualified(labels.name) not in present]
    if not lacking:
        return Advice(
            words="The model has effects for it, so look for a missing random slope or predictor."
        )
    words = ""
    if labels.is_predictor:
        words = f"Or, if {labels.name} itself acts unevenly, make it a factor with C()."
    return _with_random_term(fitted, lacking[0], f"(1 | {written(labels)})", words)


def for_serial_correlation(fitted: Fitted, check: Check) -> Advice:
    """No model here describes it, so the cure is errors that allow for it."""
    assert check.labels is not None
    if check.series is None:
        return _for_shared_series(fitted, check.labels)
    return _for_several_series(fitted, check.labels, check.series)


def _for_several_series(fitted: Fitted, time: Labelling, series: Labelling) -> Advice:
    sample, purpose = fitted.training, ", for errors that allow for any pattern within a series"
    if _is_within_error_clusters(fitted, series.codes):
        return _ALLOWED_FOR
    if series.is_column and all(is_nested(own.codes, series.codes) for own in sample.groupings):
        return Advice({"cluster": quoted(series.name)}, purpose)
    is_modelled = any(is_nested(series.codes, own.codes) for own in sample.groupings)
    if is_modelled and not sample.is_crossed(fitted.options.workers):
        return Advice({"cov": quoted("robust")}, purpose)
    slope = f"(0 + scale({written(time)}) | {written(series)})"
    has_slope = any(
        grouping.factor == series.name and any(time.name in effect for effect in grouping.effects)
        for grouping in fitted.encoding.groupings
    )
    if has_slope or not time.is_numeric:
        return Advice(
            words="Clustered errors would allow for it, but not beside crossed random terms. Make "
            f"the others fixed factors, and cluster by {series.name}."
        )
    return _with_random_term(fitted, Role.COUNT, slope)


def _for_shared_series(fitted: Fitted, time: Labelling) -> Advice:
    sample = fitted.training
    if _is_within_error_clusters(fitted, time.codes) and 2 * (fitted.clusters or 0) <= time.levels:
        return _ALLOWED_FOR
    columns = fitted.encoding.specification.columns_of(
        own for own in fitted.encoding.fixed.expressions.values() if own.text == time.name
    )
    values = f"data[{quoted(columns[0] if columns else time.name)}]"
    if not time.is_numeric:
        values = f"pd.factorize({values}, sort=True)[0]"
    blocks = {"cluster": f"pd.cut({values}, {TIME_BLOCKS}, labels=False)"}
    if all(is_nested(own.codes, time.codes) for own in sample.groupings):
        return Advice(blocks, ", which takes only long blocks of time as independent")
    # Evenly spread times, once scaled, lie within the root of 3 of their middle.
    block = f"floor({TIME_BLOCKS / 2 / math.sqrt(3):.2f} * scale({written(time)}))"
    if block in fitted.encoding.formula:
        return Advice(words="With effects for blocks of time, the tests allow for it already.")
    if time.is_numeric:
        words = f"The new term gives an effect to each of about {TIME_BLOCKS} blocks of time."
        return _with_random_term(fitted, Role.COUNT, f"(1 | {block})", words)
    return Advice(
        words="For errors that allow for it, make the random terms fixed factors, and use "
        f"{Advice(blocks).remedy}."
    )


def _with_random_term(fitted: Fitted, role: Role, term: str, words: str = "") -> Advice:
    changes = dict(with_term(fitted, role, term))
    if not changes:
        return Advice(words=f"Add the random term {term}. {words}")
    if not fitted.family.has_likelihood:
        if (fitted.training.counts % 1).any():
            return Advice(words="Fractional counts take no random terms, so cluster by it.")
        changes |= with_family(fitted, NB1)
    if fitted.options.robust:  # the new term may cross the clusters, which such errors refuse
        changes |= {"cov": quoted("model"), "cluster": "None"}
        words = f"Give any clusters a random term as well. {words}"
    return Advice(changes, words=words)


def _is_within_error_clusters(fitted: Fitted, codes: Codes) -> bool:
    if not fitted.options.robust:
        return False
    sample = fitted.training
    clusters, _ = score_clusters(sample, sample.core_rows(fitted.options.workers))
    return clusters is not None and is_nested(codes, np.asarray(clusters))
