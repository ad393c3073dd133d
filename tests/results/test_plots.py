"""What the figures draw, read back from their artists."""

import sys
from itertools import combinations

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import countmix as cm
from countmix.output.plots.residual_plots import envelope
from support.simulate import FIXED, simulate

TICKS = "TICKS ~ C(YEAR) + cHEIGHT + (1 | BROOD)"


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    plt.close("all")


def line(axes, label):
    return next(each for each in axes.lines if each.get_label() == label).get_xydata().T


def names(axes):
    return [label.get_text() for label in axes.get_yticklabels()]


def heights(axes):
    return np.array([bar.get_height() for bar in axes.patches])


def intervals(axes):
    return np.array(axes.collections[0].get_segments())[:, :, 0]


def assert_readable(figure):
    figure.draw_without_rendering()
    for axes in figure.axes:
        assert axes.get_xlabel()
        for axis in (axes.xaxis, axes.yaxis):
            low, high = sorted(axis.get_view_interval())
            ticks = [t.label1 for t in axis.get_major_ticks() if low <= t.get_loc() <= high]
            boxes = [label.get_window_extent() for label in ticks if label.get_visible()]
            assert not any(a.overlaps(b) for a, b in combinations(boxes, 2))


@pytest.mark.parametrize("count", [5, 30, 400, 3000])
def test_the_envelope_holds_a_whole_sample_95_times_in_100(count):
    lower, upper = envelope(count, np.arange(count))
    z = np.sort(np.random.default_rng(1).standard_normal((2000, count)))
    assert 0.93 < ((lower < z) & (z < upper)).all(axis=1).mean() < 0.97


def test_the_panel_draws_the_fit(grouseticks):
    fit = cm.fit("TICKS ~ C(YEAR)", grouseticks, "nb2")
    figure = fit.plot(seed=1)
    qq, _, rootogram, spread = figure.axes
    assert_allclose(qq.lines[1].get_ydata(), np.sort(fit.residuals(seed=1)))

    mean, size = fit.fittedvalues, 1 / fit.dispersion
    expected = stats.nbinom.pmf(np.arange(3)[:, None], size, size / (size + mean.to_numpy()))
    assert_allclose(line(rootogram, "Expected")[1][:3] ** 2, expected.sum(axis=1), rtol=1e-4)
    assert_allclose(heights(rootogram)[:3] ** 2, np.bincount(grouseticks.TICKS)[:3])
    assert_allclose((heights(rootogram) ** 2).sum(), 403)

    years = grouseticks.groupby("YEAR").TICKS
    centres, observed = line(spread, "Observed")
    assert_allclose(observed, years.var(ddof=0).iloc[years.mean().argsort()], rtol=1e-5)
    assert_allclose(line(spread, "Model")[1], centres + centres**2 / size)
    assert_readable(figure)


@pytest.mark.parametrize("font", [6, 10, 22])
def test_the_panel_has_room_for_its_labels(font):
    data = simulate(200, row_sd=0.5, mean=0.02 if font == 6 else 3e4)
    with plt.rc_context({"font.size": font}):
        figure = cm.fit("y ~ x1", data).plot(seed=1)
        assert_readable(figure)
        boxes = [axes.get_tightbbox() for axes in figure.axes]
    assert not any(a.overlaps(b) for a, b in combinations(boxes, 2))
    assert all(figure.bbox.count_contains(box.corners()) == 4 for box in boxes)


def test_weights_draw_like_repeated_rows():
    data = simulate(60, row_sd=0.5).assign(w=np.arange(60) % 4 + 1)
    weighted = cm.fit("y ~ x1", data, freq_weights="w").plot(seed=1)
    repeated = cm.fit("y ~ x1", data.loc[data.index.repeat(data.w)]).plot(seed=1)
    for ours, theirs in zip(weighted.axes, repeated.axes, strict=True):
        for a, b in zip(ours.lines, theirs.lines, strict=True):
            assert_allclose(a.get_xydata(), b.get_xydata(), rtol=1e-3, atol=1e-3)


def test_residuals_by_predictor(grouseticks):
    fit = cm.fit(TICKS, grouseticks)
    z = fit.residuals(seed=2)
    years, height = fit.plot_residuals(["C(YEAR)", "cHEIGHT"], seed=2).axes
    assert_allclose(height.collections[0].get_offsets(), np.c_[grouseticks.cHEIGHT, z])
    assert_allclose(heights(years), z.groupby(grouseticks.YEAR).agg(stats.iqr))


def test_a_factor_of_many_levels_shows_each_spread(grouseticks):
    fit = cm.fit("TICKS ~ C(group)", grouseticks.assign(group=np.arange(403) % 25), "poisson")
    levels = fit.residuals(seed=1).groupby(np.arange(403) % 25)
    (axes,) = fit.plot_residuals(seed=1).axes
    assert_allclose(axes.collections[0].get_offsets(), levels.agg(["size", "std"]))
    rows, upper = line(axes, "95% limits")
    assert_allclose(stats.chi2.cdf(upper**2 * (rows - 1), rows - 1), 0.975)
    assert line(fit.plot(seed=1).axes[0], "Outside").size > 400


def test_forests_and_influence_draw_their_tables(grouseticks):
    fit = cm.fit("TICKS ~ C(YEAR) + (1 | LOCATION)", grouseticks[grouseticks.LOCATION < 20])
    (axes,) = fit.plot_rate_ratios(alpha=0.1).axes
    assert_allclose(intervals(axes), np.exp(fit.conf_int(0.1))[1:])
    assert "90%" in axes.get_xlabel()
    (axes,) = fit.plot_rate_ratios({"twice": {"C(YEAR)[T.96]": 2}}).axes
    assert_allclose(intervals(axes), np.exp(2 * fit.conf_int())[1:2])

    (axes,) = fit.plot_clusters().axes
    mode, error = fit.random_effects["LOCATION"].loc[map(int, names(axes))].to_numpy().T
    assert (np.diff(mode) <= 0).all()
    assert_allclose(np.log(intervals(axes)[:, 1]), mode + stats.norm.ppf(0.975) * error)

    ranking = fit.plot_influence().axes[1]
    assert names(ranking)[0] == str(fit.influence().cooks_distance.idxmax())


def test_a_loaded_fit_draws_its_forests(grouseticks, tmp_path):
    fit = cm.fit(TICKS, grouseticks)
    fit.save(tmp_path / "fit.json")
    loaded = cm.load(tmp_path / "fit.json")
    for plot in (cm.Fit.plot_rate_ratios, cm.Fit.plot_clusters):
        assert_allclose(intervals(plot(loaded).axes[0]), intervals(plot(fit).axes[0]))
    with pytest.raises(ValueError, match="training rows"):
        loaded.plot()


def test_comparison(grouseticks):
    table = cm.compare(TICKS, grouseticks, families=["poisson", "nb2"])
    figure = cm.plot_comparison(table, "cHEIGHT")
    aic, ratios = figure.axes
    assert names(aic) == list(table.index)
    assert_allclose([bar.get_width() for bar in aic.patches], table.aic - table.aic.min())
    best = cm.fit(TICKS, grouseticks, "nb2").rate_ratios().loc["cHEIGHT", ["lower", "upper"]]
    assert_allclose(ratios.lines[0].get_xdata(), best, rtol=1e-5)
    assert_readable(figure)


def test_labels_stay_text_and_settings_stay_as_found():
    labels = ["$a", r"$\nonsense{$", "_b"]
    data = simulate(90, g_sd=0.5).assign(f=labels * 30, g=np.repeat(labels, 30))
    data = data.rename(columns={"x1": r"$\x$", "g": r"$\g$"}).set_axis(labels * 30)
    fit = cm.fit(r"y ~ f + `$\x$` + (1 | `$\g$`)", data)
    before = dict(plt.rcParams)
    figures = [fit.plot_clusters(), fit.plot_residuals(), fit.plot_rate_ratios()]
    figures += [fit.plot_influence(), cm.plot_comparison(cm.compare(fit.formula, data))]
    for figure in figures:
        assert_readable(figure)  # drawing fails if a label is read as mathematics
    assert sorted(names(figures[0].axes[0])) == sorted(labels)
    assert dict(plt.rcParams) == before


def test_many_rows_and_clusters_take_few_marks():
    fit = cm.fit(FIXED + " + (1 | g)", simulate(20_000, g_sd=0.5), "poisson")
    qq, trend, *_ = fit.plot(seed=1).axes
    z, drawn = fit.residuals(seed=1), qq.lines[1].get_ydata()
    assert len(drawn) <= 1000
    assert (drawn[0], drawn[-1]) == (z.min(), z.max())
    assert_allclose(np.exp(trend.collections[0].get_array()).sum(), 20_000)
    (axes,) = fit.plot_clusters().axes
    modes = fit.random_effects["g"].Intercept
    assert len(intervals(axes)) == 400
    assert_allclose(np.log(axes.lines[1].get_xdata()[[0, -1]]), [modes.max(), modes.min()])


@pytest.mark.parametrize(
    ("formula", "change", "options"),
    [
        ("y ~ x1", lambda d: d.y * 10**8, {}),
        ("y ~ x1", lambda d: d.y + 10**6, {"family": "poisson"}),
        ("y ~ x1", lambda d: d.y / 3, {"family": "quasipoisson"}),
        ("y ~ x1", lambda d: d.y * (d.row % 2), {"family": "nb1", "zero_inflation": "1"}),
        ("y ~ x1", lambda d: 0 * d.y + 50, {}),
        ("y ~ f", lambda d: d.y * (d.f != "b"), {}),
        ("y ~ C(k)", lambda d: d.y.where(d.row > 0), {"family": "poisson"}),
    ],
    ids=["huge", "narrow", "fractions", "zeros", "constant", "separated", "levels"],
)
@pytest.mark.filterwarnings("ignore::countmix.FitWarning")
def test_awkward_fits_stay_readable(formula, change, options):
    fit = cm.fit(formula, simulate(200, row_sd=0.5).assign(y=change), **options)
    for figure in (fit.plot(1), fit.plot_residuals(seed=1), fit.plot_rate_ratios()):
        assert_readable(figure)


def test_refusals_name_the_cause_and_leave_no_figure(grouseticks, monkeypatch):
    fit, bare = cm.fit(TICKS, grouseticks), cm.fit("TICKS ~ 1", grouseticks)
    for call, message in [
        (lambda: fit.plot_residuals("HEIGHT"), "cHEIGHT"),
        (lambda: fit.plot_clusters("BROD"), "BROOD"),
        (lambda: fit.plot_clusters(alpha=2), "alpha"),
        (lambda: cm.plot_comparison(cm.compare(fit, bare), "x"), "no rate ratio"),
        (bare.plot_residuals, "no predictor"),
        (bare.plot_clusters, "no clusters"),
        (bare.plot_rate_ratios, "only an intercept"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
    with pytest.raises(TypeError, match="compare"):
        cm.plot_comparison(pd.DataFrame())
    assert not plt.get_fignums()
    monkeypatch.setitem(sys.modules, "matplotlib.pyplot", None)
    with pytest.raises(ImportError, match=r"countmix\[plot\]"):
        fit.plot()
