"""Is the Poisson model good enough?"""

from collections.abc import Mapping
from typing import Any

from countmix.api.model import fit_and_warn
from countmix.arguments import check_formula_first
from countmix.formula.design import prepare
from countmix.inference.overdispersion.measures import Measures, measure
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
        return describe_overdispersion(self)


def overdispersion(
    formula: str,
    data: Any,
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
    """
    check_formula_first(formula, data)
    for name in others:
        raise _unknown_option(name)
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


def _unknown_option(name: str) -> TypeError:
    if name not in MODEL_OPTIONS:
        return TypeError(f"overdispersion() got an unexpected keyword argument {name!r}")
    return TypeError(
        f"overdispersion measures the plain Poisson model, so it takes no {name}=. To test the "
        'dispersion of another model, fit it with family="poisson" and with family="nb2", and pass '
        "both fits to cm.lr_test."
    )
