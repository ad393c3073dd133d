"""Is the Poisson model good enough?"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from countmix.api.model import fit_and_warn
from countmix.api.result import Fit
from countmix.arguments import check_formula_first
from countmix.families import POISSON
from countmix.formula.design import Sample, prepare
from countmix.inference.overdispersion.measures import Measures, measure
from countmix.model.fitted import Fitted
from countmix.model.fitting import fit_sample
from countmix.model.options import read_options
from countmix.output.report.document import Document, Summarised
from countmix.output.report.overdispersion_advice import advise, describe_overdispersion
from countmix.streaming.sources import as_source

MODEL_OPTIONS = ("family", "zero_inflation", "hurdle", "truncated", "dispersion")


class Overdispersion(Summarised, Measures):
    """The measures, which print as a report."""

    @property
    def advice(self) -> str:
        """A paragraph on what the test and the band say, and what to do next."""
        return advise(self)

    def summary(self) -> Document:
        """The measures, with their `advice`.

        Returns:
            A report that prints as text, and has `as_text()`, `as_html()` and `as_latex()`.

        Example:
            >>> cm.overdispersion("y ~ x", data).summary().as_html()
        """
        return describe_overdispersion(self)


def overdispersion(
    formula: str | Fit,
    data: Any = None,
    *,
    exposure: Any = None,
    offset: Any = None,
    freq_weights: Any = None,
    method: str = "auto",
    nodes: int | None = None,
    missing: str = "drop",
    context: Mapping[str, Any] | None = None,
    threads: int | None = None,
    progress: bool | None = None,
    **others: Any,
) -> Overdispersion:
    """Fit the Poisson model, and measure how far the counts vary beyond it.

    The arguments are those of `fit`, less those that choose another model. A row effect in the
    formula is left out, since it is what the Poisson model is being tested against.

    Args:
        formula: As for `fit`. Or a fit, alone, whose rows and count part are then used.
        data: Any table or source that `fit` takes.
        exposure: Time or effort at risk.
        offset: Added to the log rate.
        freq_weights: How many times each row occurred.
        method: "auto", "laplace" or "quadrature".
        nodes: The number of nodes for method="quadrature".
        missing: "drop" or "raise", for incomplete rows.
        context: Further functions and values that the formula may use.
        threads: By default the usable cores.
        progress: Whether to show a progress bar.
        **others: Refused, with a message that says what to do instead.

    Returns:
        A report with `pearson_ratio`, `pvalue`, `overdispersed`, `tests` and `advice`.

    Example:
        >>> print(cm.overdispersion("y ~ x + (1 | site)", data))
    """
    for name in others:
        raise _unknown_option(name)
    if isinstance(formula, Fit):
        given = data, exposure, offset, freq_weights, nodes, context, threads, progress
        if any(value is not None for value in given) or (method, missing) != ("auto", "drop"):
            raise ValueError("Further arguments would be ignored: a fit has its data and options.")
        return Overdispersion(**vars(_measure_fit(formula._fitted)))
    check_formula_first(formula, data)
    options = read_options(
        "poisson", method, nodes, threads=threads, progress=progress, inference="asymptotic"
    )
    arguments: dict[str, Any] = {
        "exposure": exposure,
        "offset": offset,
        "freq_weights": freq_weights,
        "missing": missing,
        "context": context,
    }
    if (source := as_source(data)) is not None:
        from countmix.api.streamed import measure_source

        return Overdispersion(**vars(measure_source(formula, source, options, **arguments)))
    poisson = fit_and_warn(prepare(formula, data, family="poisson", **arguments), options)
    return Overdispersion(**vars(measure(poisson)))


def _measure_fit(fitted: Fitted) -> Measures:
    if not fitted.encoding.wrapper.allows_zeros:
        raise ValueError(
            "overdispersion measures the plain Poisson model, which cannot describe truncated "
            "counts. Use fit.check(), or cm.lr_test against the truncated Poisson fit."
        )
    options = replace(fitted.options.unadjusted(), family=POISSON)
    options = options if fitted.encoding.groupings else replace(options, nodes=None)
    if fitted.source is not None:
        from countmix.api.streamed import measure_again

        return measure_again(fitted.source, options, _check_plain_counts)
    sample = fitted.training
    _check_plain_counts(sample)
    return measure(fit_sample(sample.count_part_alone().without_row_grouping(), options))


def _check_plain_counts(sample: Sample) -> None:
    if sample.sampling_weights is not None or np.any(sample.counts % 1):
        raise ValueError("Overdispersion cannot be judged with weights= or fractional counts.")


def _unknown_option(name: str) -> TypeError:
    if name not in MODEL_OPTIONS:
        return TypeError(f"overdispersion() got an unexpected keyword argument {name!r}")
    return TypeError(
        f"overdispersion measures the plain Poisson model, so it takes no {name}=. To test the "
        'dispersion of another model, fit it with family="poisson" and with family="nb2", and pass '
        "both fits to cm.lr_test."
    )
