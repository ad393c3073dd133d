"""Exact, fast regression for overdispersed and clustered counts."""

from countmix import study
from countmix.api.comparison import compare, lr_test
from countmix.api.many import ManyFits, fit_many, size_factors
from countmix.api.model import Model, fit
from countmix.api.overdispersion import overdispersion
from countmix.api.power_analysis import power
from countmix.api.result import Fit, load
from countmix.api.results_table import table
from countmix.errors import DataError, FitWarning, FormulaError
from countmix.output.plots.forests import plot_comparison
from countmix.predict.lognormal import poisson_lognormal

__version__ = "0.2.0"

__all__ = [
    "DataError",
    "Fit",
    "FitWarning",
    "FormulaError",
    "ManyFits",
    "Model",
    "__version__",
    "compare",
    "fit",
    "fit_many",
    "load",
    "lr_test",
    "overdispersion",
    "plot_comparison",
    "poisson_lognormal",
    "power",
    "size_factors",
    "study",
    "table",
]
