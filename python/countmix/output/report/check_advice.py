"""The next step after a flagged check. None names what the model has already, or would refuse."""

import json

from countmix.diagnostics.checks.run import Check
from countmix.families import COMPOIS, NB1, NB2, OLRE
from countmix.formula.parts import HURDLE, INFLATED, Role
from countmix.model.fitted import Fitted

_HURDLE_NEEDS_INTERCEPT = f"Give {HURDLE.argument} an intercept."
"""Only a hurdle without one can miss the number of zeros."""


def rivals(fitted: Fitted) -> str:
    """Other families for overdispersed counts."""
    names = [f'"{family.name}"' for family in (OLRE, NB2, NB1) if family != fitted.family]
    return f"Compare family={' or '.join(names)} by cm.compare{_without_row_term(fitted)}."


def for_underdispersion(fitted: Fitted) -> str:
    if fitted.family == COMPOIS:
        return rivals(fitted)
    return f'Try family="{COMPOIS.name}"{_without_row_term(fitted)}{or_robust(fitted)}.'


def for_excess_zeros(fitted: Fitted) -> str:
    wrapper = fitted.encoding.wrapper
    if wrapper.is_hurdle:
        return _HURDLE_NEEDS_INTERCEPT
    if wrapper.has_zero_part:
        return f"Add predictors to {wrapper.argument}. {rivals(fitted)}"
    return f'Try {INFLATED.argument}="1" or {HURDLE.argument}="1". {rivals(fitted)}'


def for_lack_of_zeros(fitted: Fitted) -> str:
    wrapper = fitted.encoding.wrapper
    if wrapper.is_hurdle:
        return _HURDLE_NEEDS_INTERCEPT
    instead = f" in place of {wrapper.argument}" if wrapper.has_zero_part else ""
    if fitted.training.counts.all():
        return f"If zeros cannot be observed, use truncated=True{instead}."
    return (
        f'See whether zeros went unrecorded, or try {HURDLE.argument}="1"{instead}. '
        f"{rivals(fitted)}"
    )


def for_unequal_zeros(fitted: Fitted, check: Check) -> str:
    return f"Try {_with_term(fitted, Role.ZERO, check.term)}."


def for_unequal_spread(fitted: Fitted, check: Check) -> str:
    terms = "interaction or random slope" if fitted.family.has_likelihood else "interaction"
    others = f"a missing {terms} with it{or_robust(fitted)}"
    if (fitted.training.counts % 1).any():  # no family with a dispersion formula takes fractions
        return f"Look for {others}."
    dispersion = fitted.encoding.parts.get(Role.DISPERSION)
    if dispersion is not None and check.term in dispersion.terms:
        return f"The dispersion follows it already, so look for {others}. {rivals(fitted)}"
    step = _with_term(fitted, Role.DISPERSION, check.term)
    if not fitted.family.has_parameter:
        step = f'family="{NB2.name}" with {step}'
    return f"Try {step}. Or look for {others}."


def for_dependence(fitted: Fitted, name: str) -> str:
    term, encoding = f"(1 | {name})", fitted.encoding
    if not fitted.family.has_likelihood:
        return f'Use family="{NB1.name}", and add {term} to the formula.'
    present = {grouping.name for grouping in encoding.groupings if "Intercept" in grouping.effects}
    places = {Role.COUNT: "the formula"}
    if encoding.wrapper.has_zero_part:
        places[Role.ZERO] = encoding.wrapper.argument
    lacking = [place for role, place in places.items() if role.qualified(name) not in present]
    if not lacking:
        return "The model has effects for it, so look for a missing random slope or predictor."
    return f"Add {term} to {', or to '.join(lacking)}."


def for_no_overdispersion(fitted: Fitted) -> str:
    """The model that would do about as well."""
    has_formula = Role.DISPERSION in fitted.encoding.other_formulas
    without = " without the dispersion formula" if has_formula else ""
    return f'family="poisson"{without}{_without_row_term(fitted)}'


def or_robust(fitted: Fitted) -> str:
    """A clause that offers robust errors, unless the fit has them or its groupings are crossed."""
    if fitted.options.robust or fitted.training.is_crossed(fitted.options.workers):
        return ""
    return ', or use cov="robust"'


def _with_term(fitted: Fitted, role: Role, term: str | None) -> str:
    """The argument of `fit` that adds a term to a part. Without a term it is the offset."""
    argument = fitted.encoding.specification.typed.argument(role)
    if term is None:
        return f"the offset, or the log of the exposure, as a predictor in {argument}"
    typed = fitted.encoding.other_formulas.get(role, "1").strip().removeprefix("~").strip()
    formula = term if typed == "1" else f"{typed} + {term}"
    return f"{argument}={json.dumps(formula, ensure_ascii=False)}"


def _without_row_term(fitted: Fitted) -> str:
    """A random intercept for each row is the row effect, and so decides the family."""
    grouping = fitted.row_grouping
    return "" if grouping is None else f" after dropping (1 | {grouping.name})"
