"""The refit that allows for rows which depend on each other, through a label or in time."""

from countmix.diagnostics.checks.labelling import Labelling, is_nested, model_labellings
from countmix.diagnostics.checks.run import Check
from countmix.diagnostics.conditional import has_whole_counts
from countmix.families import NB1
from countmix.formula.parts import Role
from countmix.formula.structures import AR1
from countmix.model.fitted import Fitted
from countmix.output.report.check_remedies import (
    Advice,
    quoted,
    with_family,
    with_term,
    with_terms_replaced,
    written,
)
from countmix.tables.arrays import Codes

TIME_BLOCKS = 6
"""Few long blocks are nearly independent, and the tests allow for their small number."""

_ALLOWED_FOR = Advice(words="The errors are clustered so that the tests allow for it already.")
_CLUSTER_BY_IT = Advice(words="This model takes no random terms, so pass its values as cluster.")


def for_dependence(fitted: Fitted, check: Check) -> Advice:
    labels, encoding = check.labels, fitted.encoding
    assert labels is not None
    if _is_within_error_clusters(fitted, labels.codes):
        return _ALLOWED_FOR
    if not _takes_random_terms(fitted):
        return (
            _with_clusters(fitted, quoted(labels.name), "") if labels.is_column else _CLUSTER_BY_IT
        )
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
    """An autoregression if the model can take one, and otherwise errors that allow for it."""
    time, series = check.labels, check.series
    assert time is not None
    if series is not None and _is_within_error_clusters(fitted, series.codes):
        return _ALLOWED_FOR
    can_take_series = time.has_steps and _takes_random_terms(fitted) and not fitted.options.robust
    if can_take_series and not _has_series(fitted, time, series):
        return _with_series(fitted, time, series)
    if any(own.kind for own in fitted.encoding.groupings):
        return Advice(words=f"Look for a missing trend or cycle, as with s({written(time)}).")
    if series is None:
        return _for_shared_series(fitted, time)
    return _for_several_series(fitted, time, series)


def _has_series(fitted: Fitted, time: Labelling, series: Labelling | None) -> bool:
    name = time.name if series is None else f"{series.name}:{time.name}"
    return any(own.kind == AR1 and own.factor == name for own in fitted.encoding.groupings)


def _with_series(fitted: Fitted, time: Labelling, series: Labelling | None) -> Advice:
    """A shared one takes the place of independent effects of the times, its special case."""
    if series is not None:
        return _with_random_term(fitted, Role.COUNT, f"ar1({written(time)} | {written(series)})")
    term = f"ar1({written(time)})"
    if changes := with_terms_replaced(fitted, Role.COUNT, {f"(1 | {written(time)})": term}):
        return Advice(changes)
    return _with_random_term(fitted, Role.COUNT, term)


def _for_several_series(fitted: Fitted, time: Labelling, series: Labelling) -> Advice:
    sample, purpose = fitted.training, ", for errors that allow for any pattern within a series"
    if series.is_column and all(is_nested(own.codes, series.codes) for own in sample.groupings):
        return _with_clusters(fitted, quoted(series.name), purpose)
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
    if _is_within_error_clusters(fitted, time.codes) and 2 * (fitted.clusters or 0) <= time.levels:
        return _ALLOWED_FOR
    columns = fitted.encoding.specification.columns_of(
        own for own in fitted.encoding.fixed.expressions.values() if own.text == time.name
    )
    values = f"data[{quoted(columns[0] if columns else time.name)}]"
    if not time.is_numeric:
        values = f"pd.factorize({values}, sort=True)[0]"
    purpose = ", which takes only long blocks of time as independent"
    blocks = _with_clusters(fitted, f"pd.cut({values}, {TIME_BLOCKS}, labels=False)", purpose)
    crossing = [own for own in model_labellings(fitted) if not is_nested(own.codes, time.codes)]
    if not crossing:
        return blocks
    # The clusters must contain every grouping, so those that cross them become fixed.
    fixed = {f"(1 | {written(own)})": f"C({written(own)})" for own in crossing if own.is_column}
    has_slopes = any(own.effects != ("Intercept",) for own in fitted.encoding.groupings)
    has_all = len(fixed) == len(crossing) and not has_slopes
    if has_all and (formula := with_terms_replaced(fitted, Role.COUNT, fixed)):
        words = "That is for the predictors that change with time; keep this fit for the others."
        return Advice({**formula, **blocks.changes}, purpose, words)
    names = " and ".join(own.name for own in crossing)
    return Advice(
        words=f"For errors that allow for it, give {names} fixed terms in place of random ones, "
        f"and use {blocks.remedy}."
    )


def _with_clusters(fitted: Fitted, code: str, purpose: str) -> Advice:
    words = ""
    if fitted.training.clusters is not None:
        words = "To keep your own clusters too, pass both in a list."
    return Advice({"cluster": code}, purpose, words)


def _takes_random_terms(fitted: Fitted) -> bool:
    return fitted.training.sampling_weights is None and has_whole_counts(fitted)


def _with_random_term(fitted: Fitted, role: Role, term: str, words: str = "") -> Advice:
    changes = dict(with_term(fitted, role, term))
    if not changes:
        return Advice(words=f"Add the random term {term}. {words}")
    if not fitted.family.has_likelihood:
        changes |= with_family(fitted, NB1)
    if fitted.options.method == "quadrature":  # which may not reach the larger model
        changes |= {"method": quoted("auto"), "nodes": "None"}
    if fitted.options.robust:  # the new term may cross the clusters, which such errors refuse
        changes |= {"cov": quoted("model"), "cluster": "None"}
        words = f"Give any clusters a random term as well. {words}"
    return Advice(changes, words=words)


def _is_within_error_clusters(fitted: Fitted, codes: Codes) -> bool:
    """Robust errors sum over the `cluster` argument, or else over the outermost grouping."""
    sample = fitted.training
    if sample.clusters is not None:
        ways = (sample.clusters, sample.second_clusters)
        return any(way is not None and is_nested(codes, way) for way in ways)
    outermost = (own for own in sample.groupings if own.levels == fitted.clusters)
    return any(is_nested(codes, own.codes) for own in outermost)
