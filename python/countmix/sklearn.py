"""An estimator for scikit-learn's pipelines, cross-validation and searches."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

try:
    from sklearn.base import BaseEstimator, RegressorMixin
    from sklearn.metrics import d2_tweedie_score
    from sklearn.pipeline import Pipeline
    from sklearn.utils.validation import check_is_fitted, column_or_1d, validate_data
except ImportError as error:
    raise ImportError(
        'countmix.sklearn needs scikit-learn 1.6 or later: pip install "countmix[sklearn]"'
    ) from error

from countmix.api.model import Model
from countmix.errors import FormulaError
from countmix.formula.parse import parse
from countmix.tables.arrays import Floats

__all__ = ["CountRegressor", "log_likelihood"]

COLUMN_OPTIONS = ("exposure", "offset", "freq_weights", "weights", "cluster")


class CountRegressor(RegressorMixin, BaseEstimator):  # type: ignore[misc]
    """A count model as a regressor. It predicts means, with what is known of each row's clusters.

    The options are those of `countmix.fit`. But `exposure`, `offset`, `cluster` and the weights are
    names of columns of X, so that they are split along with it.

    Args:
        formula: Without a response, such as "poly(age, 2) + region + (1 | broker)". It names the
            columns of a table, or x0, x1, ... for an array. "." is all the predictors.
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

    Attributes:
        fit_: The `countmix.Fit`, with its summary, intervals and checks.

    Example:
        >>> model = CountRegressor("age + (1 | broker)", family="nb2", exposure="years")
        >>> cross_val_score(model, policies, policies["claims"], scoring=log_likelihood)
    """

    def __init__(
        self,
        formula: str = ".",
        family: str = "olre",
        *,
        exposure: str | None = None,
        offset: str | None = None,
        freq_weights: str | None = None,
        weights: str | None = None,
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
        self.formula = formula
        self.family = family
        self.exposure = exposure
        self.offset = offset
        self.freq_weights = freq_weights
        self.weights = weights
        self.zero_inflation = zero_inflation
        self.hurdle = hurdle
        self.truncated = truncated
        self.dispersion = dispersion
        self.method = method
        self.nodes = nodes
        self.inference = inference
        self.cov = cov
        self.cluster = cluster
        self.missing = missing
        self.context = context
        self.threads = threads
        self.progress = progress

    def fit(self, X: Any, y: Any) -> CountRegressor:
        """Fit the model.

        Args:
            X: A table, or an array of numbers.
            y: The counts.

        Returns:
            The estimator, with its `countmix.Fit` as `fit_`.

        Example:
            >>> model = CountRegressor("age + (1 | broker)").fit(policies, policies["claims"])
            >>> model.fit_.params
        """
        options = self.get_params(deep=False)
        formula = options.pop("formula")
        if parse(formula, context=self.context).response is not None:
            raise FormulaError('The counts are passed as y, so write the formula as in "~ x".')
        for name in COLUMN_OPTIONS:
            given = options[name] if isinstance(options[name], list | tuple) else [options[name]]
            if not all(isinstance(entry, str | None) for entry in given):
                raise TypeError(f"{name} must name a column of X, so that it is split with X.")
        if y is None:
            raise ValueError("CountRegressor requires y to be passed, but the target y is None.")
        table, counts = self._table(X, reset=True), column_or_1d(y, warn=True)
        model = Model(
            formula if parse(formula, context=self.context).has_tilde else f"~ {formula}",
            table,
            **options,
        )
        self.fit_ = model.fit(counts)
        return self

    def predict(self, X: Any) -> Floats:
        """Predict mean counts.

        Args:
            X: Rows with the columns that the model was fitted to.

        Returns:
            An array with each row's mean; NaN for a row that is incomplete.

        Example:
            >>> model = CountRegressor("age + (1 | broker)").fit(policies, policies["claims"])
            >>> model.predict(policies)
        """
        check_is_fitted(self)
        return np.array(self.fit_.predict(self._table(X, reset=False)))

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The share of the Poisson deviance that the means explain, as for `PoissonRegressor`.

        Args:
            X: The rows.
            y: Their counts.
            sample_weight: A weight for each row.

        Returns:
            At most 1, and 0 for means that do no better than the average count.

        Example:
            >>> model = CountRegressor("age + (1 | broker)").fit(policies, policies["claims"])
            >>> model.score(policies, policies["claims"])
        """
        means = np.maximum(self.predict(X), np.finfo(np.float64).tiny)  # a level of zeros has 0
        return float(d2_tweedie_score(y, means, sample_weight=sample_weight, power=1))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.positive_only = True
        return tags

    def _table(self, X: Any, *, reset: bool) -> Any:
        """A table goes to the formula as it is, and an array must be of finite numbers."""
        if hasattr(X, "columns") and all(isinstance(name, str) for name in X.columns):
            validate_data(self, X, reset=reset, skip_check_array=True)
            return X
        array = validate_data(self, X, reset=reset, ensure_min_samples=2 if reset else 1)
        default = [f"x{j}" for j in range(array.shape[1])]
        return pd.DataFrame(array, columns=getattr(self, "feature_names_in_", default), copy=False)


def log_likelihood(estimator: Any, X: Any, y: Any) -> float:
    """A scorer: the mean log-probability of the counts, which judges their spread as well.

    Args:
        estimator: A fitted `CountRegressor`, or a pipeline or a search that ends in one.
        X: The rows.
        y: Their counts.

    Returns:
        The mean of `Fit.logpmf`, for which higher is better.

    Example:
        >>> GridSearchCV(model, {"family": ["poisson", "nb2"]}, scoring=log_likelihood)
    """
    estimator = getattr(estimator, "best_estimator_", estimator)
    if isinstance(estimator, Pipeline):
        transformed = estimator[:-1].transform(X) if len(estimator) > 1 else X
        return log_likelihood(estimator[-1], transformed, y)
    if not isinstance(estimator, CountRegressor):
        raise TypeError(f"This scores a CountRegressor, not a {type(estimator).__name__}.")
    check_is_fitted(estimator)
    table = estimator._table(X, reset=False)
    return float(estimator.fit_.logpmf(table, y=column_or_1d(y)).to_numpy().mean())
