"""Every public call's help lists its arguments and its result, and has an example that runs."""

import doctest
import inspect
import re
from functools import cached_property

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import GridSearchCV, cross_val_score

import countmix as cm
import countmix.sklearn
from countmix.api.check_result import Checks
from countmix.api.comparison import LikelihoodRatioTest
from countmix.api.marginal_means import MarginalMeans
from countmix.api.overdispersion import Overdispersion
from countmix.api.power_analysis import Power
from countmix.inference.bootstrap import Bootstrap
from countmix.output.report.document import Document
from countmix.output.report.manuscript import ManuscriptTable
from countmix.predict.lognormal import PoissonLognormal

EXPORTED = [getattr(m, name) for m in (cm, cm.study, countmix.sklearn) for name in m.__all__]
RESULTS = [
    *(Bootstrap, Checks, Document, LikelihoodRatioTest, ManuscriptTable),
    *(MarginalMeans, Overdispersion, PoissonLognormal, Power),
]
MEMBERS = {
    f"{owner.__name__}.{name}": inspect.getattr_static(owner, name)
    for owner in [*filter(inspect.isclass, EXPORTED), *RESULTS]
    for name in dir(owner)
    if not name.startswith("_")
}
CALLS = {
    **{call.__name__: call for call in filter(inspect.isfunction, EXPORTED)},
    **{made.__name__: made for made in (cm.Model, countmix.sklearn.CountRegressor)},
    **{
        name: getattr(member, "__func__", member)
        for name, member in MEMBERS.items()
        if isinstance(member, classmethod) or inspect.isfunction(member)
        if member.__module__.startswith("countmix")
    },
}


def section(call, title):
    found = re.search(rf"(?m)^{title}:\n((?:    .*\n?)+)", inspect.cleandoc(call.__doc__ or ""))
    return found[1] if found else ""


@pytest.fixture(scope="module")
def names():
    """What the examples take for granted."""
    rng, rows = np.random.default_rng(1), 120
    site = np.arange(rows) // 10
    data = pd.DataFrame(
        {
            "site": site,
            "x": rng.normal(size=rows),
            "treated": np.arange(rows) % 2,
            "spray": rng.choice(["A", "B", "C"], rows),
            "year": rng.choice(["dry", "wet"], rows),
            "height": rng.uniform(300, 500, rows),
            "hours": rng.uniform(1, 2, rows),
        }
    )
    effects = rng.normal(0, 0.5, 12)[site] + rng.normal(0, 0.3, rows)
    data["y"] = rng.poisson(np.exp(2 + 0.2 * data["x"] + 0.4 * data["treated"] + effects))
    data["trt"] = data["treated"]
    renamed = {"x": "age", "site": "broker", "hours": "years", "y": "claims"}
    doses = ["none", "low", "high"]
    samples = pd.DataFrame({"dose": pd.Categorical(doses * 4, doses)})
    counts = rng.negative_binomial(5, 5 / (5 + rng.uniform(10, 100, 60)), (12, 60))
    return {
        "cm": cm,
        "np": np,
        **dict.fromkeys(["data", "plan"], data),
        "train": data[::2],
        "test": data[1::2],
        "fit": cm.fit("y ~ x + treated + spray + year + height + (1 | site)", data),
        "crude": cm.fit("y ~ trt", data),
        "adjusted": cm.fit("y ~ trt + x", data),
        "samples": samples,
        "counts": counts,
        "fits": cm.fit_many("~ dose", samples, counts, "nb2", moderate=True),
        "policies": data[list(renamed)].rename(columns=renamed),
        "model": countmix.sklearn.CountRegressor("age"),
        **{call.__name__: call for call in (GridSearchCV, cross_val_score)},
        **{name: getattr(countmix.sklearn, name) for name in countmix.sklearn.__all__},
    }


@pytest.mark.parametrize("name", sorted(CALLS))
def test_help_lists_the_arguments_the_result_and_an_example(name):
    call = CALLS[name]
    signature = inspect.signature(call)
    listed = re.findall(r"(?m)^    \*{0,2}(\w+):", section(call, "Args"))
    assert listed == [p for p in signature.parameters if p not in ("self", "cls")]
    has_result = not inspect.isclass(call) and signature.return_annotation not in (None, "None")
    assert bool(section(call, "Returns")) == has_result
    assert ">>> " in section(call, "Example")


@pytest.mark.parametrize("name", [name for name in CALLS if section(CALLS[name], "Example")])
def test_the_example_runs(name, names, tmp_path, monkeypatch):
    examples = doctest.DocTestParser().get_examples(section(CALLS[name], "Example"))
    monkeypatch.chdir(tmp_path)
    exec("".join(example.source for example in examples), dict(names))
    plt.close("all")


def test_every_property_is_explained():
    bare = [
        name
        for name, member in MEMBERS.items()
        if isinstance(member, property | cached_property) and not member.__doc__
    ]
    assert bare == []
