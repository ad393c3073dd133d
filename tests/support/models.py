"""A spread of families, methods and random structures, each fed by the kinds of table in turn."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
from numpy.testing import assert_allclose
from scipy.special import logsumexp
from scipy.stats import norm, poisson

import countmix as cm

MODELS = {
    **{family: ("", {"family": family}) for family in ("poisson", "olre", "nb1", "genpoisson")},
    "quasipoisson": ("", {"family": "quasipoisson"}),
    "nb2 inflated": ("", {"family": "nb2", "zero_inflation": "1"}),
    "olre laplace": ("", {"method": "laplace"}),
    "poisson intercept": ("+ (1 | g)", {"family": "poisson"}),
    "olre intercept": ("+ (1 | g)", {}),
    "olre intercept laplace": ("+ (1 | g)", {"method": "laplace"}),
    "poisson slope": ("+ (1 + x1 | g)", {"family": "poisson"}),
    "nb2 nested": ("+ (1 | outer/g)", {"family": "nb2"}),
    "nb2 crossed": ("+ (1 | g) + (1 | h)", {"family": "nb2"}),
}


def arrow(frame):
    return pa.Table.from_pandas(frame, preserve_index=False)


def nullable(frame):
    with np.errstate(invalid="ignore"):  # pandas 2.2 tries infinite values as integers
        return frame.convert_dtypes()


def read_only_and_strided(frame):
    columns = {name: np.repeat(column.to_numpy(), 2)[::2] for name, column in frame.items()}
    for column in columns.values():
        column.flags.writeable = False
    return columns


TABLES = {
    "pandas": lambda frame: frame,
    "nullable": nullable,
    "pandas on arrow": lambda frame: arrow(frame).to_pandas(types_mapper=pd.ArrowDtype),
    "polars": lambda frame: pl.from_arrow(arrow(frame)),
    "arrow": lambda frame: pa.concat_tables([arrow(frame)[:7], arrow(frame)[7:]]),
    "dict": read_only_and_strided,
}


@dataclass(frozen=True)
class Fitter:
    """Takes pandas frames, and hands them on as its own kind of table."""

    random: str
    options: dict
    table: object

    def __call__(self, fixed, data, **more):
        return cm.fit(f"{fixed} {self.random}", self.table(data), **self.options | more)

    def many(self, fixed, data, counts, **more):
        formula = f"{fixed} {self.random}"
        return cm.fit_many(formula, self.table(data), self.table(counts), **self.options | more)

    def predict(self, fit, data, **more):
        return fit.predict(self.table(data), **more).to_numpy()


def assert_same(a, b, terms=slice(None)):
    assert_allclose(a.llf, b.llf, atol=2e-6)
    assert_allclose(a.params[terms], b.params[terms], atol=1e-5)
    assert_allclose(a.bse[terms], b.bse[terms], rtol=1e-3)
    assert_allclose(a.sd, b.sd, atol=1e-4)


def integrated_directly(fit, data):
    """Each row's own effect, on a grid that is fine where its count or its prior puts the mass."""
    y, sd = data.y.to_numpy()[:, None], fit.sd["olre"]
    eta = fit.predict(kind="typical", scale="link").to_numpy()[:, None]
    large, z = y > 50, np.linspace(-12, 12, 1201)
    precision = 1 / sd**2 + y * large
    width = np.where(large, 2, 1) / np.sqrt(precision)
    t = (eta / sd**2 + y * large * np.log(y + 1e-9)) / precision + width * z
    terms = poisson.logpmf(y, np.exp(t)) + norm.logpdf(t, eta, sd) + np.log(width * (z[1] - z[0]))
    return logsumexp(terms, axis=1).sum()
