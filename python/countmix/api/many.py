"""One design fitted to many responses."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from countmix.api.model import Model
from countmix.arguments import check_formula_first, explaining_r_options
from countmix.errors import DataError, FormulaError, warn
from countmix.formula.parse import Formula, parse
from countmix.formula.parts import Role
from countmix.model.coefficients import Coefficients, dispersion_coefficients
from countmix.model.many.batches import fit_responses
from countmix.model.many.refits import (
    RefitPlan,
    Refits,
    plan_refits,
    refit_coefficients,
)
from countmix.model.many.responses import Responses
from countmix.output.report import many_tables as report
from countmix.output.report.document import Document, Summarised
from countmix.tables.arrays import Floats
from countmix.tables.frames import Frame
from countmix.tables.matrices import check_against, is_matrix


@dataclass(frozen=True, eq=False, repr=False)
class ManyFits(Summarised):
    """Each attribute has a row per response, and means what it does for a single `Fit`."""

    _plan: RefitPlan
    _refits: Refits
    _labels: pd.Index[Any]
    notes: tuple[str, ...]

    @property
    def params(self) -> pd.DataFrame:
        return self._frame(self._count.values, self._count.names)

    @property
    def bse(self) -> pd.DataFrame:
        return self._frame(self._count.errors, self._count.names)

    @property
    def df(self) -> pd.DataFrame:
        return self._frame(self._count.reported_df, self._count.names)

    @property
    def pvalues(self) -> pd.DataFrame:
        """Each for its own response. `tidy` also has them adjusted for the number of tests."""
        return self._frame(self._count.pvalues, self._count.names)

    @property
    def zero_params(self) -> pd.DataFrame:
        found = refit_coefficients(self._plan, self._refits, Role.ZERO)
        return self._frame(found.values, found.names)

    @property
    def dispersion_params(self) -> pd.DataFrame:
        found = refit_coefficients(self._plan, self._refits, Role.DISPERSION)
        encoding, shared = self._plan.sample.encoding, self._refits.shared_parameter
        names, values = dispersion_coefficients(encoding, found, shared)
        return self._frame(values, names)

    @property
    def sd(self) -> pd.DataFrame:
        return self._frame(self._refits.sd, self._plan.layout.sd_names)

    @property
    def dispersion(self) -> pd.Series[float]:
        """NaN for a family without one, and if the dispersion has predictors."""
        return self._series(self._refits.dispersion, "dispersion")

    @property
    def llf(self) -> pd.Series[float]:
        return self._series(self._refits.loglik, "llf")

    @property
    def aic(self) -> pd.Series[float]:
        parameters = np.count_nonzero(
            ~(self._refits.aliased | self._plan.unidentified.redundant), axis=1
        )
        return self._series(2 * parameters - 2 * self._refits.loglik, "aic")

    @property
    def nobs(self) -> pd.Series[int]:
        return self._series(self._refits.nobs.astype(np.int64), "nobs")

    @property
    def status(self) -> pd.Series[str]:
        """A single fit's statuses, or "all_zero" or "too_few_rows" if nothing could be fitted."""
        return self._series(self._refits.status, "status")

    @property
    def converged(self) -> pd.Series[bool]:
        return self._series(self._refits.converged, "converged")

    @property
    def floored(self) -> pd.Series[bool]:
        """Whether the Laplace approximation had to leave out negative curvature."""
        return self._series(self._refits.floored, "floored")

    def tidy(self, alpha: float = 0.05) -> pd.DataFrame:
        """A row for each response and coefficient.

        `adjusted_pvalue` is Benjamini-Hochberg's, over the responses, for each coefficient apart.
        """
        return report.tidy(self._plan, self._refits, self._labels, alpha)

    def summary(self) -> Document:
        return report.describe(self._plan, self._refits, self.notes)

    def __len__(self) -> int:
        return len(self._labels)

    @property
    def _count(self) -> Coefficients:
        return refit_coefficients(self._plan, self._refits)

    def _frame(self, values: Floats, names: Sequence[str]) -> pd.DataFrame:
        return pd.DataFrame(values, index=self._labels.copy(), columns=list(names), copy=True)

    def _series(self, values: NDArray[Any], name: str) -> pd.Series[Any]:
        return pd.Series(values, index=self._labels.copy(), name=name, copy=True)


@explaining_r_options
def fit_many(
    formula: str,
    data: Any,
    counts: Any,
    family: str = "olre",
    *,
    names: Any = None,
    exposure: Any = None,
    offset: Any = None,
    freq_weights: Any = None,
    weights: Any = None,
    zero_inflation: str | None = None,
    hurdle: str | None = None,
    truncated: bool = False,
    dispersion: str | None = None,
    method: str = "auto",
    nodes: int | None = None,
    inference: str = "adjusted",
    cov: str = "model",
    cluster: Any = None,
    missing: str = "drop",
    context: Mapping[str, Any] | None = None,
    threads: int | None = None,
    progress: bool | None = None,
    client: Any = None,
) -> ManyFits:
    """Fit one model to every column of `counts`. Other arguments are those of `fit`.

    Args:
        formula: Without a response, such as "~ x + (1 | site)".
        counts: Rows by responses: a frame, an array or a scipy.sparse matrix.
        names: Of the responses, in place of the labels or positions of those columns.
        exposure: One column for all responses, or a matrix like `counts`.
        offset: Likewise.
        client: A `dask.distributed.Client` whose workers share the responses.
    """
    check_formula_first(formula, data)
    parsed = parse(formula, context=context)
    if parsed.response is not None:
        raise FormulaError(
            'The responses are the columns of counts, so start the formula with the ~, as in "~ x".'
        )
    _check_counts_third(parsed, data, counts)
    own_exposure, own_offset = (value if is_matrix(value) else None for value in (exposure, offset))
    model = Model(
        formula,
        data,
        family,
        exposure=exposure if own_exposure is None else None,
        offset=offset if own_offset is None else None,
        freq_weights=freq_weights,
        weights=weights,
        zero_inflation=zero_inflation,
        hurdle=hurdle,
        truncated=truncated,
        dispersion=dispersion,
        method=method,
        nodes=nodes,
        inference=inference,
        cov=cov,
        cluster=cluster,
        missing=missing,
        context=context,
        threads=threads,
        progress=progress,
    )
    plan = plan_refits(model._sample, model._options)
    responses = Responses.read(plan.sample, counts, own_exposure, own_offset)
    for matrix in filter(None, (responses.counts, responses.exposure, responses.offset)):
        check_against(matrix, Frame(data))
    if names is not None:
        responses = _renamed(responses, pd.Index(list(names)))
    notes = responses.validate()
    refits, labels = fit_responses(plan, responses, client), responses.counts.labels
    notes += report.warnings(plan, refits, labels)
    for note in notes:
        warn(note)
    notes += report.quiet_notes(refits, labels)
    return ManyFits(plan, refits, labels.copy(), (*plan.sample.notes, *notes))


def _check_counts_third(formula: Formula, data: Any, counts: Any) -> None:
    if isinstance(counts, str) or (
        isinstance(counts, list) and counts and all(isinstance(name, str) for name in counts)
    ):
        raise DataError(
            'The third argument is a table of counts, such as data[["a", "b"]], and the family '
            f"comes fourth. It is {str(counts)[:100]!r}."
        )
    wanted = {name for expression in formula.written for name in expression.names}
    if wanted and wanted <= _column_names(counts) and wanted.isdisjoint(_column_names(data)):
        raise DataError(
            "The formula's columns are in counts, and not in data. The order is "
            "fit_many(formula, data, counts)."
        )


def _column_names(table: Any) -> set[str]:
    """Empty for an array."""
    has_names = isinstance(table, Mapping) or hasattr(table, "columns")
    return set(Frame(table).names) if has_names else set()


def _renamed(responses: Responses, names: pd.Index[Any]) -> Responses:
    if len(names) != (width := len(responses.counts.labels)):
        raise DataError(f"names has {len(names):,} entries but counts has {width:,} columns.")
    return replace(responses, counts=replace(responses.counts, labels=names))
