"""A prepared model, and `fit`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from countmix import _core
from countmix.api.result import Fit
from countmix.arguments import check_formula_first, explaining_r_options
from countmix.formula.design import Sample, prepare, prepare_arrays
from countmix.formula.parts import Role
from countmix.model.fitted import Fitted
from countmix.model.fitting import fit_sample, settle_family
from countmix.model.integration import choose_integration, refusing_large_models
from countmix.model.options import Options, read_options
from countmix.model.theta import pack_theta
from countmix.output.report.fit_warnings import warn_about
from countmix.streaming.sources import as_source


class Model:
    """A prepared design, to fit to many responses or to evaluate at any parameters.

    The arguments are those of `countmix.fit`, whose help explains them in full.

    Args:
        formula: As for `fit`. It needs no response if the counts are passed later.
        data: A table in memory.
        family: The distribution of the counts; by default Poisson with a normal effect per row.
        exposure: Time or effort at risk.
        offset: Added to the log rate.
        freq_weights: How many times each row occurred.
        weights: Sampling or propensity weights.
        zero_inflation: A right-hand side for the logit of a structural zero.
        hurdle: A right-hand side for the logit of any zero.
        truncated: Whether zeros cannot be observed.
        dispersion: A right-hand side for the log of the dispersion.
        method: "auto", "laplace" or "quadrature".
        nodes: The number of nodes for method="quadrature".
        inference: "adjusted" or "asymptotic" errors and tests.
        cov: "model" or "robust" standard errors.
        cluster: Labels for cluster-robust errors.
        missing: "drop" or "raise", for incomplete rows.
        context: Further functions and values that the formula may use.
        threads: By default the usable cores.
        progress: Whether to show a progress bar.

    Example:
        >>> model = cm.Model("y ~ x + (1 | site)", data)
        >>> model.fit().params
    """

    @explaining_r_options
    def __init__(
        self,
        formula: str,
        data: Any,
        family: str = "olre",
        *,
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
    ) -> None:
        check_formula_first(formula, data)
        options = read_options(
            family,
            method,
            nodes,
            cov,
            cluster,
            threads,
            progress,
            inference=inference,
            weights=weights,
        )
        sample = prepare(
            formula,
            data,
            family=family,
            exposure=exposure,
            offset=offset,
            freq_weights=freq_weights,
            weights=weights,
            zero_inflation=zero_inflation,
            hurdle=hurdle,
            truncated=truncated,
            dispersion=dispersion,
            cluster=cluster,
            missing=missing,
            context=context,
        )
        self._adopt(sample, options)

    @classmethod
    def from_arrays(
        cls,
        y: Any,
        X: Any,
        groups: Mapping[str, Any] | None = None,
        family: str = "olre",
        *,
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
        threads: int | None = None,
        progress: bool | None = None,
    ) -> Model:
        """A model from a design matrix, without a formula. The options are those of `fit`.

        Args:
            y: The counts.
            X: The design matrix, which is used as it is: no intercept is added.
            groups: Arrays of labels by name. Each gets a random intercept.
            family: The distribution of the counts; by default Poisson with a normal effect per row.
            exposure: Time or effort at risk.
            offset: Added to the log rate.
            freq_weights: How many times each row occurred.
            weights: Sampling or propensity weights.
            zero_inflation: A right-hand side for the logit of a structural zero.
            hurdle: A right-hand side for the logit of any zero.
            truncated: Whether zeros cannot be observed.
            dispersion: A right-hand side for the log of the dispersion.
            method: "auto", "laplace" or "quadrature".
            nodes: The number of nodes for method="quadrature".
            inference: "adjusted" or "asymptotic" errors and tests.
            cov: "model" or "robust" standard errors.
            cluster: Labels for cluster-robust errors.
            missing: "drop" or "raise", for incomplete rows.
            threads: By default the usable cores.
            progress: Whether to show a progress bar.

        Returns:
            The prepared model.

        Example:
            >>> X = np.column_stack([np.ones(len(data)), data["x"]])
            >>> cm.Model.from_arrays(data["y"], X, {"site": data["site"]}).fit()
        """
        options = read_options(
            family,
            method,
            nodes,
            cov,
            cluster,
            threads,
            progress,
            inference=inference,
            weights=weights,
        )
        sample = prepare_arrays(
            y,
            X,
            groups,
            family=family,
            exposure=exposure,
            offset=offset,
            freq_weights=freq_weights,
            weights=weights,
            zero_inflation=zero_inflation,
            hurdle=hurdle,
            truncated=truncated,
            dispersion=dispersion,
            cluster=cluster,
            missing=missing,
        )
        model = cls.__new__(cls)
        model._adopt(sample, options)
        return model

    def fit(self, y: Any = None) -> Fit:
        """Fit the model, without preparing its design again.

        Args:
            y: Counts of the data's length, in place of the formula's response.

        Returns:
            The fitted model.

        Example:
            >>> cm.Model("~ x + (1 | site)", data).fit(data["y"])
        """
        return Fit(fit_and_warn(self._with_counts(y), self._options))

    def loglike(
        self,
        params: Any,
        sd: Any = None,
        dispersion: float | None = None,
        *,
        corr: Mapping[str, Any] | None = None,
        zero_params: Any = None,
        dispersion_params: Any = None,
        rho: Any = None,
    ) -> float:
        """The log-likelihood at any parameters.

        They are given as a `Fit` gives them. Series and dicts are matched by name, and arrays by
        position.

        Args:
            params: The count part's coefficients.
            sd: The standard deviations of the random effects, with the row effect's.
            dispersion: The family's alpha or phi.
            corr: A correlation matrix for each grouping that has correlated effects.
            zero_params: The zero part's coefficients.
            dispersion_params: The coefficients of the dispersion formula.
            rho: A value for each ar1() and bym().

        Returns:
            The log-likelihood, with every constant.

        Example:
            >>> cm.Model(fit.formula, data).loglike(fit.params, sd=fit.sd)
        """
        options, sample = self._options, self._with_counts(None)
        if not options.family.has_likelihood:
            raise ValueError(f"family={options.family.name!r} has no likelihood.")
        threads = options.workers
        by_part = {Role.COUNT: params, Role.ZERO: zero_params, Role.DISPERSION: dispersion_params}
        theta = pack_theta(options.family, sample, by_part, sd, dispersion, corr, rho)
        with refusing_large_models():
            rows = sample.core_rows(threads)
            integration = choose_integration(options, sample, rows)
            return _core.loglik(rows, integration.core(), theta, threads)

    def __repr__(self) -> str:
        formula, family = self._sample.encoding.formula, self._options.family.name
        return f"<Model {formula!r}: {family}, {self._sample.nobs:,} rows>"

    def _adopt(self, sample: Sample, options: Options) -> None:
        self._sample, self._options = sample, settle_family(options, sample)

    def _with_counts(self, y: Any) -> Sample:
        return self._sample if y is None else self._sample.with_counts(y)


def fit_and_warn(sample: Sample, options: Options) -> Fitted:
    fitted = fit_sample(sample, options)
    warn_about(fitted)
    return fitted


@explaining_r_options
def fit(
    formula: str,
    data: Any,
    family: str = "olre",
    *,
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
) -> Fit:
    """Fit a count model by maximum likelihood.

    Args:
        formula: Such as "ticks ~ C(year) + height + (1 | brood)". It may also have
            smooths, s(x); series, ar1(time | g); maps, bym(area, W); and relatives,
            known(species, K).
        data: A pandas or polars frame, an Arrow table, or a dict of arrays. Or, read in batches,
            a Parquet path, folder or glob, an Arrow dataset, a polars LazyFrame or a Dask frame.
        family: "olre" (Poisson with a normal effect per row), "poisson", "quasipoisson", "nb2",
            "nb1", "genpoisson" or "compois" (Conway-Maxwell-Poisson, for underdispersion too).
        exposure: Time or effort at risk, on its natural scale; a column's name or an array.
        offset: Added to the log rate; a column's name or an array.
        freq_weights: How many times each row occurred; a column's name or an array.
        weights: Sampling or propensity weights; a column's name or an array. They imply robust
            errors, and their scale does not matter.
        zero_inflation: A right-hand side for the logit of a structural zero, such as "1". It may
            have offsets and random intercepts.
        hurdle: Likewise for the logit of any zero. Positive counts follow the family truncated
            at zero.
        truncated: Whether zeros cannot be observed.
        dispersion: A right-hand side for the log of alpha, of phi or of the row effect's sd.
        method: "auto" is exact wherever that is affordable, "laplace" reproduces lme4 and
            glmmTMB, and "quadrature" refuses a model that it cannot integrate.
        nodes: The number of nodes for method="quadrature".
        inference: "adjusted" corrects errors and tests for small samples and few clusters.
            "asymptotic" gives the large-sample ones of glmmTMB. The estimates are the same.
        cov: "model" or "robust" standard errors.
        cluster: Labels for cluster-robust errors; a column's name or an array, or a list of two
            of those for two-way clustering.
        missing: "drop" leaves out incomplete rows with a warning; "raise" refuses them.
        context: Further functions and values that the formula may use, such as W and K.
        threads: By default the usable cores. The result is the same for any number.
        progress: By default a bar appears only for long fits in a terminal or notebook.

    Returns:
        A `Fit`, with `summary()`, `rate_ratios()`, `predict()`, `check()` and `plot()`.

    Example:
        >>> fit = cm.fit("y ~ x + treated + (1 | site)", data, exposure="hours")
        >>> print(fit.summary())
    """
    check_formula_first(formula, data)
    options = read_options(
        family, method, nodes, cov, cluster, threads, progress, inference=inference, weights=weights
    )
    reading: dict[str, Any] = {
        "exposure": exposure,
        "offset": offset,
        "freq_weights": freq_weights,
        "weights": weights,
        "zero_inflation": zero_inflation,
        "hurdle": hurdle,
        "truncated": truncated,
        "dispersion": dispersion,
        "cluster": cluster,
        "missing": missing,
        "context": context,
    }
    if (source := as_source(data)) is not None:
        from countmix.api.streamed import fit_source

        return Fit(fit_source(formula, source, options, **reading))
    sample = prepare(formula, data, family=family, **reading)
    return Fit(fit_and_warn(sample, settle_family(options, sample)))
