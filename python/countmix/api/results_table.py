"""A manuscript's table of results."""

from collections.abc import Mapping

from countmix.api.comparison import named_fits
from countmix.api.result import Fit
from countmix.arguments import check_alpha, check_choice
from countmix.output.report.manuscript import ManuscriptTable, manuscript_table


def table(
    fits: Mapping[str, Fit] | Fit,
    labels: Mapping[str, str] | None = None,
    *,
    ratios: str = "rates",
    alpha: float = 0.05,
) -> ManuscriptTable:
    """Rate ratios with their intervals and p-values, and a column for each model.

    Args:
        fits: A dict of fits by name, or one fit.
        labels: Other names for any columns of the data, groupings, coefficients or rows.
        ratios: "rates" gives each part's own ratios. "means" gives the ratios of overall means,
            as in `Fit.rate_ratios`.
        alpha: The share outside each interval.

    Returns:
        A table with `as_text()`, `as_markdown()`, `as_html()`, `as_latex()` and `frame`.

    Example:
        >>> cm.table({"Crude": crude, "Adjusted": adjusted}, {"trt": "Treatment"}).as_latex()
    """
    check_alpha(alpha)
    check_choice("ratios", ratios, ("rates", "means"))
    if labels is not None and not isinstance(labels, Mapping):
        raise TypeError('labels must be a dict, as in {"trt": "Treatment"}, and so must the fits.')
    named = named_fits({"Model": fits} if isinstance(fits, Fit) else fits)
    models = {
        name: (fit._fitted, fit._of_means if ratios == "means" else None)
        for name, fit in named.items()
    }
    return manuscript_table(models, labels or {}, alpha)
