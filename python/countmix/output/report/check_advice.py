"""The refit that cures a flagged check. None names what the model has already, or would refuse."""

from dataclasses import replace
from itertools import combinations

import numpy as np

from countmix.diagnostics.checks.run import Check
from countmix.diagnostics.predictors import NumericPredictor, underlying_column
from countmix.families import COMPOIS, NB1, NB2, OLRE
from countmix.formula.design.variables import Smooth
from countmix.formula.parts import HURDLE, INFLATED, Role
from countmix.formula.smooths import DEFAULT_KNOTS
from countmix.model.fitted import Fitted
from countmix.output.report.check_remedies import (
    Advice,
    Changes,
    in_formula,
    quoted,
    with_family,
    with_term,
    with_terms_replaced,
    written_term,
    written_variable,
)

SPLINE_DF = 4
"""Enough for the bends that a square and a cube can find."""
MOST_ADDED_COLUMNS, ROWS_PER_COLUMN = 30, 10
"""Advice adds all of a kind of term only if they are few, and the rows can bear them."""

_NEEDS_INTERCEPT = Advice(words=f"Give {HURDLE.argument} an intercept.")
"""Only a hurdle without one can miss the number of zeros."""


def for_wrong_shape(fitted: Fitted, check: Check) -> Advice:
    """A family that fits better, or else errors that do not rest on the family."""
    family = fitted.family
    if check.rival is not None:
        return Advice(
            with_family(fitted, check.rival.family),
            f", whose AIC is lower by {check.rival.gain:,.0f}",
        )
    if family.has_likelihood and not family.has_parameter:
        return Advice(with_family(fitted, OLRE), words="Or rank the families by cm.compare.")
    tried = "None of the usual families fits clearly better. " if family.has_parameter else ""
    if fitted.options.robust:
        return Advice(words=f"{tried}The errors are robust, so the tests allow for it already.")
    if fitted.training.is_crossed(fitted.options.workers):
        return Advice(words=f"{tried}Treat p-values near your threshold with care.")
    return Advice({"cov": quoted("robust")}, ", for tests that allow for it", tried.strip())


def for_underdispersion(fitted: Fitted, check: Check) -> Advice:
    if fitted.family == COMPOIS:
        return for_wrong_shape(fitted, check)
    return Advice(with_family(fitted, COMPOIS))


def for_fan(fitted: Fitted, check: Check) -> Advice:
    """For a spread that follows the fitted values."""
    can_follow = fitted.family.has_parameter and Role.DISPERSION not in fitted.layout.places
    if check.rival is None and can_follow and (terms := _count_terms(fitted)):
        return Advice({"dispersion": quoted(terms)})
    return for_wrong_shape(fitted, check)


def for_outliers(fitted: Fitted, check: Check) -> Advice:
    """The row effect is the family whose tests bear outliers best, so under it a lone outlier is
    more likely an error than a sign of the wrong family."""
    if fitted.family.has_row_effect and check.rival is None and check.outcome.statistic <= 1:
        return for_suspect_row(fitted, check)
    found = for_wrong_shape(fitted, check)
    return replace(found, words=f"{found.words} Look for recording errors too.".strip())


def for_suspect_row(fitted: Fitted, check: Check) -> Advice:
    placement, words = fitted.training.placement, "Look for a recording error in it."
    if placement.index is None or not placement.index.is_unique:
        return Advice(words=f"See whether the conclusions hold without it. {words}")
    position = check.row if placement.kept is None else placement.kept[check.row]
    changes = {"data": f"data.drop(data.index[{position}])"}
    return Advice(changes, ", to see whether the conclusions hold", words)


def for_excess_zeros(fitted: Fitted) -> Advice:
    wrapper = fitted.encoding.wrapper
    if wrapper.is_hurdle:
        return _NEEDS_INTERCEPT
    if wrapper.has_zero_part:
        return _hurdle_instead(fitted, ", which fits their number")
    words = f'Or use {HURDLE.argument}="1", if every zero has a cause of its own.'
    return Advice({INFLATED.argument: quoted("1")}, words=words)


def for_lack_of_zeros(fitted: Fitted) -> Advice:
    wrapper = fitted.encoding.wrapper
    if wrapper.is_hurdle:
        return _NEEDS_INTERCEPT
    if not fitted.training.counts.all():
        return _hurdle_instead(fitted, ", unless some zeros went unrecorded")
    dropped = {wrapper.argument: "None"} if wrapper.has_zero_part else {}
    return Advice({"truncated": "True", **dropped}, ", if zeros cannot be observed")


def for_unequal_zeros(fitted: Fitted, check: Check) -> Advice:
    return _with_predictor(fitted, Role.ZERO, check)


def for_unequal_spread(fitted: Fitted, check: Check) -> Advice:
    assert check.predictor is not None
    family, dispersion = fitted.family, fitted.encoding.parts.get(Role.DISPERSION)
    if (fitted.training.counts % 1).any():  # no family with a dispersion formula takes fractions
        return for_wrong_shape(fitted, check)
    if dispersion is not None and check.predictor.term in dispersion.terms:
        return Advice(
            words="The dispersion follows it already, so look for a missing interaction or random "
            "slope with it."
        )
    found = _with_predictor(fitted, Role.DISPERSION, check)
    if not family.has_parameter:
        needed = with_family(fitted, NB2 if family.has_likelihood else NB1)
        return Advice({**needed, **found.changes}, words=found.words)
    if not (family.has_row_effect and found.changes):
        return found
    words = (
        "Its tests compare typical rates, which part from the means when spreads differ. For "
        f'means, read mean_ratio in rate_ratios(), or add family="{NB2.name}".'
    )
    return Advice(found.changes, words=words)


def for_curve(fitted: Fitted, check: Check) -> Advice:
    """A smooth in the term's place; or powers beside it, if it is part of an interaction."""
    predictor, role = check.predictor, check.role
    assert isinstance(predictor, NumericPredictor)
    layout, term = fitted.encoding.parts[role], str(predictor.term)
    words = Advice(words="Give it a more flexible term, such as a smooth with s().")
    if term not in layout.expressions:
        return words
    expression, width = layout.expressions[term], len(layout.terms[term])
    old, column = written_variable(expression), underlying_column(expression)
    if width > 1 and column is None:
        return words
    variable = old if column is None else in_formula(column)
    if isinstance(smooth := layout.variables[term], Smooth) and smooth.roughness[0] > 0:
        return Advice(words="Give it a larger k, or see whether the cycle has another period.")
    df, distinct = max(SPLINE_DF, 2 * width), len(np.unique(predictor.values))
    has_few_values = distinct <= df + 1
    new = f"C({variable})" if has_few_values else _spline(fitted, variable, df, distinct)
    is_alone = not any(len(block) > 1 and term in dict(block) for block, _ in layout.blocks)
    if is_alone and (changes := with_terms_replaced(fitted, role, {old: new})):
        return Advice(changes)
    powers = [f"I({old} ** {power})" for power in (2, 3)[: 1 if has_few_values else 2]]
    if width > 1 or powers[0] in layout.terms:
        return words
    changes = with_term(fitted, role, " + ".join(powers))
    return Advice(changes) if changes else words


def _spline(fitted: Fitted, variable: str, df: int, distinct: int) -> str:
    """With at least `df` degrees of freedom. Only a likelihood can choose a smoothness."""
    if not fitted.family.has_likelihood:
        return f"ns({variable}, df={df})"
    knots = min(max(DEFAULT_KNOTS, df + 2), distinct)
    return f"s({variable})" if knots == DEFAULT_KNOTS else f"s({variable}, k={knots})"


def for_bent_mean(fitted: Fitted) -> Advice:
    """The interactions of pairs of terms that the model lacks."""
    fixed, words = fitted.encoding.fixed, "Or give a predictor a curve or a logarithm."
    present = {frozenset(text for text, _ in block) for block, _ in fixed.blocks}
    plain = [text for text, own in fixed.variables.items() if not isinstance(own, Smooth)]
    single = [term for term in fixed.terms if term in plain]
    pairs = [
        (first, second)
        for first, second in combinations(single[:MOST_ADDED_COLUMNS], 2)
        if frozenset((first, second)) not in present
        and set(fixed.expressions[first].names).isdisjoint(fixed.expressions[second].names)
    ]
    changes: Changes = {}
    if pairs and _has_room(
        fitted, sum(len(fixed.terms[a]) * len(fixed.terms[b]) for a, b in pairs)
    ):
        terms = (":".join(written_term(fitted, term) for term in pair) for pair in pairs)
        changes = with_term(fitted, Role.COUNT, " + ".join(terms))
    if not changes:
        return Advice(words=f"Look for a missing interaction. {words}")
    return Advice(changes, ", to look for an interaction", words)


def for_offset(fitted: Fitted, role: Role) -> Advice:
    terms = _offset_terms(fitted, role)
    changes = with_term(fitted, role, terms) if terms else {}
    if not changes:
        return Advice(words="Add the offset, or the log of the exposure, as a predictor too.")
    return Advice(changes)


def for_no_overdispersion(fitted: Fitted) -> str:
    """The model that would do about as well."""
    has_formula = Role.DISPERSION in fitted.encoding.other_formulas
    without = " without the dispersion formula" if has_formula else ""
    grouping = fitted.row_grouping
    dropping = "" if grouping is None else f" after dropping (1 | {grouping.name})"
    return f'family="poisson"{without}{dropping}'


def _hurdle_instead(fitted: Fitted, purpose: str) -> Advice:
    """A hurdle's zeros do not follow the mean, so it needs the count part's terms too."""
    typed = fitted.encoding.other_formulas.get(Role.ZERO)
    dropped = {} if typed is None else {INFLATED.argument: "None"}
    formula = _count_terms(fitted) or "1"
    if typed is not None and fitted.encoding.specification.formulas[Role.ZERO].predictors:
        formula = typed
    return Advice({HURDLE.argument: quoted(formula), **dropped}, purpose)


def _count_terms(fitted: Fitted) -> str:
    """The count part's fixed terms for another part's formula; empty if they are too many."""
    fixed = fitted.encoding.fixed
    if not _has_room(fitted, len(fixed.names)):
        return ""
    return " + ".join(written_term(fitted, term) for term in fixed.terms if term != "Intercept")


def _with_predictor(fitted: Fitted, role: Role, check: Check) -> Advice:
    """Adds the check's predictor, which may be the count part's offset, to another part."""
    assert check.predictor is not None
    term = check.predictor.term
    text = _offset_terms(fitted, Role.COUNT) if term is None else written_term(fitted, term)
    if text is None:
        argument = fitted.encoding.specification.typed.argument(role)
        return Advice(words=f"Add the offset, or the log of the exposure, to {argument}.")
    return Advice(with_term(fitted, role, text))


def _offset_terms(fitted: Fitted, role: Role) -> str | None:
    """A part's offsets as predictors; None if one was given as an array, and so has no name."""
    encoding = fitted.encoding
    offsets = encoding.specification.formulas[role].offsets
    terms = [f"I{offset.text.removeprefix('offset')}" for offset in offsets]
    if role is Role.COUNT:
        if encoding.exposure is True or encoding.offset is True:
            return None
        if encoding.exposure:
            terms.append(f"log({in_formula(encoding.exposure)})")
        if encoding.offset:
            terms.append(in_formula(encoding.offset))
    return " + ".join(terms)


def _has_room(fitted: Fitted, columns: int) -> bool:
    return columns <= min(MOST_ADDED_COLUMNS, fitted.df_resid / ROWS_PER_COLUMN)
