"""A mistaken argument gets a message that names the mistake, and never a misleading suggestion."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import countmix as cm

ROW = np.arange(36)
DATA = pd.DataFrame(
    {
        "y": np.random.default_rng(0).poisson(2 + 4 * (ROW % 6)),
        "x": np.sin(ROW),
        "diet": np.array(["grain", "grass"])[ROW // 6 % 2],
        "pen": ROW % 6,
    }
)
COUNTS = DATA[["y"]].assign(other=1)


@pytest.fixture(scope="module")
def fit():
    return cm.fit("y ~ x + diet + (1 | pen)", DATA, "nb2")


def test_a_confidence_level_is_not_taken_for_alpha(fit):
    replicates, many = fit.bootstrap(3, seed=0), cm.fit_many("~ x", DATA, COUNTS, "poisson")
    table = cm.compare("y ~ x", DATA, families="poisson")
    for call in (
        *(fit.conf_int, fit.sd_conf_int, fit.dispersion_conf_int, fit.summary, fit.tidy),
        *(fit.rate_ratios, fit.plot_rate_ratios, fit.plot_clusters, fit.predict_interval),
        *(replicates.conf_int, replicates.sd_conf_int, many.tidy),
        lambda alpha: fit.conf_int(alpha, "profile"),
        lambda alpha: fit.contrast("x", alpha=alpha),
        lambda alpha: fit.predict_interval(of="count", alpha=alpha),
        lambda alpha: cm.plot_comparison(table, alpha=alpha),
    ):
        with pytest.raises(ValueError, match=r"For 95%, pass alpha=0\.05\."):
            call(alpha=0.95)
    half = fit.conf_int(0.5)
    assert np.allclose(half.upper - fit.params, stats.t.ppf(0.75, fit.df) * fit.bse)


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("poison", "poisson"),
        ("Quasi-Poisson", "quasipoisson"),
        ("nbinom2", "nb2"),
        ("generalized_poisson", "genpoisson"),
        *((name, None) for name in ("truncated_poisson", "zipoisson", "zinb2", "tweedie", "nb")),
    ],
)
def test_a_family_is_offered_only_for_a_slip(typed, offered):
    with pytest.raises(ValueError, match="family must be one of") as caught:
        cm.fit("y ~ x", DATA, typed)
    assert str(caught.value).partition("Did you mean ")[2] == (f"{offered!r}?" if offered else "")


def test_another_function_is_not_offered():
    with pytest.raises(cm.FormulaError, match=r"allowed in a formula\. Pass"):
        cm.fit("y ~ logit(x)", DATA)


@pytest.mark.parametrize(
    ("written", "message"),
    [
        ("diet[T.grass] - diet[T.grain]", r"'diet\[T.grain\]'. diet has .* reference level"),
        ("(diet[T.grain]+x)/2", r"'diet\[T.grain\]'. diet has .* reference level"),
        ("dietgrain", "'dietgrain'. diet has .* reference level"),
        ("dietgrass", r"Did you mean 'diet\[T.grass\]'"),
        ("diet[grass]", r"Did you mean 'diet\[T.grass\]'"),
        ("deit[T.grass]", r"Did you mean 'diet\[T.grass\]'"),
    ],
)
def test_a_level_is_never_offered_for_another(fit, written, message):
    with pytest.raises(cm.FormulaError, match=message):
        fit.contrast(written)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda _: cm.compare("y ~ x", "y ~ diet", DATA), "another formula. Fit each"),
        (lambda _: cm.compare("y ~ x", "y ~ diet", data=DATA), "another formula. Fit each"),
        (lambda _: cm.compare(["y ~ x", "y ~ diet"], DATA), "fit each one first"),
        (lambda _: cm.compare("y ~ x"), "compare takes .* 'data'"),
        (lambda _: cm.compare(data=DATA), "compare takes .* 'formula'"),
        (lambda _: cm.compare("y ~ x", DATA, "nb2"), "options by name"),
        (lambda _: cm.compare("y ~ x", DATA, family="nb2"), "families=.* 'family'"),
        (lambda fit: cm.compare(fit, "y ~ x"), "fit each one first"),
        (lambda _: cm.fit("y ~ x", "y ~ diet", DATA), "another formula"),
        (lambda _: cm.fit("y ~ x", "nb2", DATA), "not a DataFrame. .* wrong position"),
        (lambda _: cm.fit_many("~ x", COUNTS, DATA), r"order is fit_many\(formula, data, counts"),
        (lambda _: cm.fit_many("~ x", DATA, "nb2", COUNTS), "family comes fourth"),
        (lambda _: cm.fit_many("~ x", DATA, ["y"]), "table of counts"),
        (lambda fit: fit.predict("marginal"), "Write kind='marginal'"),
        (lambda fit: fit.conf_int("profile"), "not 'profile'. .* wrong position"),
        (lambda fit: fit.summary("html"), "not 'html'. .* wrong position"),
        (lambda fit: fit.check(DATA[["pen"]]), "seed must be .* not a DataFrame"),
        (lambda fit: fit.simulate(DATA), "n must be .* not a DataFrame"),
        (lambda fit: fit.bootstrap(10, 0.05), "seed must be .* not 0.05"),
        (lambda fit: fit.contrast("x", 0.1), "as in alpha=0.1"),
        (lambda fit: fit.plot_clusters(0.1), "no grouping factor 0.1"),
        (lambda fit: fit.plot_residuals(0), "names of predictors, and 0 is not one"),
    ],
)
def test_a_misplaced_argument_is_named(fit, call, message):
    with pytest.raises((TypeError, ValueError), match=message) as caught:
        call(fit)
    assert " _" not in f" {caught.value}"
    assert len(str(caught.value)) < 250
