"""bym() and known(): their likelihoods, their unobserved levels, and their matrices."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import countmix as cm
from support import structures

MAP, RELATIVES = "y ~ x + bym(area, W)", "y ~ x + known(species, K)"
# A lattice, a separate chain of three areas, and an island.
GRAPH = structures.lattice(7, 7) | {49: [50], 50: [49, 51], 51: [50], 52: []}
UNOBSERVED = [10, 51]


@pytest.fixture(scope="module")
def areas():
    beyond = pd.DataFrame({"area": range(49, 53), "x": 0.0, "y": [90, 60, 0, 20]})
    frame = pd.concat([structures.map_frame(7, mean=50, seed=2), beyond], ignore_index=True)
    return frame.assign(y=frame["y"].mask(frame["area"].isin(UNOBSERVED)))


@pytest.fixture(scope="module")
def tree():
    return structures.tree_covariance(np.random.default_rng(0), 40)


@pytest.fixture(scope="module")
def species(tree):
    rng, tips = np.random.default_rng(1), np.repeat(np.arange(40), 3)
    effects, x = 0.7 * np.linalg.cholesky(tree) @ rng.normal(size=40), rng.normal(size=120)
    y = rng.poisson(np.exp(4 + 0.3 * x + effects[tips]))
    return pd.DataFrame({"species": tree.index[tips], "x": x, "y": np.where(tips < 2, np.nan, y)})


def fit_map(areas, graph=GRAPH, **options):
    return cm.fit(MAP, areas.dropna(subset="y"), "poisson", context={"W": graph}, **options)


def fit_relatives(species, formula=RELATIVES, **context):
    return cm.fit(formula, species.dropna(), "poisson", method="laplace", context=context)


def assert_is_dense_laplace(fit, rows, covariance):
    fixed = fit.params["Intercept"] + fit.params["x"] * rows["x"].to_numpy()
    loglik, modes, posterior = structures.dense_laplace(rows["y"].to_numpy(), fixed, covariance)
    assert fit.llf == pytest.approx(loglik, abs=1e-7)
    unseen = rows["y"].isna().to_numpy()
    expected = np.exp(fixed + modes + posterior.diagonal() / 2)[unseen]
    assert fit.predict(rows[unseen]).to_numpy() == pytest.approx(expected, rel=0.02)
    limits = fit.predict_interval(rows[unseen])
    widths = np.log(limits["upper"] / limits["lower"]) / (2 * 1.96)
    assert widths.to_numpy() == pytest.approx(np.sqrt(posterior.diagonal()[unseen]), rel=0.25)


def test_a_map_with_components_an_island_and_unobserved_areas(areas):
    fit = fit_map(areas, method="laplace")
    share, spatial = fit.rho["bym(area)"], structures.spatial_covariance(GRAPH).to_numpy()
    assert 0 < share < 1
    covariance = fit.sd["bym(area)"] ** 2 * (share * spatial + (1 - share) * np.eye(len(GRAPH)))
    assert_is_dense_laplace(fit, areas, covariance)
    assert list(fit.random_effects["bym(area)"].index) == list(GRAPH)


def test_relatives_with_unobserved_species(species, tree):
    fit = fit_relatives(species, K=3 * tree)
    between_rows = 3 * tree.loc[species["species"], species["species"]].to_numpy()
    assert_is_dense_laplace(fit, species, fit.sd["known(species)"] ** 2 * between_rows)


def test_a_sparse_map_finds_its_sd():
    fits = [
        cm.fit(MAP, frame, "poisson", context={"W": structures.lattice(40, 40)})
        for frame in (
            structures.map_frame(40, sd=1.2, share=0.5, mean=0.2, seed=s) for s in range(4)
        )
    ]
    assert np.mean([fit.sd["bym(area)"] for fit in fits]) == pytest.approx(1.2, rel=0.1)


def test_one_row_an_area_leaves_no_room_for_a_row_effect(areas):
    fit = cm.fit(MAP, areas.dropna(subset="y"), context={"W": GRAPH})
    assert fit.llf == fit_map(areas).llf
    assert any("is the row effect" in note for note in fit.notes)


def test_labels_and_not_positions_match_a_graph(areas):
    matrix = pd.DataFrame([[b in GRAPH[a] for b in GRAPH] for a in GRAPH], dtype=int)
    matrix = matrix.sample(frac=1, random_state=0).sample(frac=1, axis=1, random_state=1)
    as_read_from_csv = matrix.rename(columns=str)
    assert fit_map(areas, as_read_from_csv).llf == pytest.approx(fit_map(areas).llf, abs=1e-6)


def test_labels_and_not_positions_match_a_covariance_or_its_precision(species, tree):
    expected = fit_relatives(species, K=tree)
    shuffled = tree.sample(frac=1, random_state=0)
    names = list(shuffled.index)
    inverse = sparse.csr_array(np.linalg.inv(shuffled[names]))
    formula = "y ~ x + known(species, precision=P, levels=names)"
    for fit in (
        fit_relatives(species, K=shuffled),
        fit_relatives(species, formula, P=inverse, names=names),
    ):
        assert fit.llf == pytest.approx(expected.llf, abs=1e-6)
        assert fit.sd.to_numpy() == pytest.approx(expected.sd.to_numpy(), rel=1e-4)


def test_a_trait_of_four_clades_has_few_degrees_of_freedom_however_many_the_species():
    rng, clades = np.random.default_rng(0), np.arange(400) // 100
    shared = pd.DataFrame(0.7 * (clades[:, None] == clades) + 0.3 * np.eye(400))
    y = rng.poisson(np.exp(1.5 + 0.6 * np.linalg.cholesky(shared) @ rng.normal(size=400)))
    data = {"species": np.arange(400), "x": clades % 2, "y": y}
    assert cm.fit(RELATIVES, data, context={"K": shared}).df["x"] < 5


def test_weights_of_neighbours_can_be_dicts(areas):
    weights = {a: {b: 1 + 9 * ((a + b) % 3 == 0) for b in own} for a, own in GRAPH.items()}
    matrix = pd.DataFrame([[weights[a].get(b, 0) for b in GRAPH] for a in GRAPH])
    assert fit_map(areas, weights).llf == pytest.approx(fit_map(areas, matrix).llf, abs=1e-6)


def test_a_map_is_tested_against_a_row_effect(areas):
    plain, spatial = cm.fit("y ~ x", areas.dropna(subset="y")), fit_map(areas)
    test = cm.lr_test(plain, spatial)
    assert test.statistic == pytest.approx(2 * (spatial.llf - plain.llf))
    assert test.mixture == {0: 0.5, 1: 0.5}


def test_levels_cannot_override_a_frame_s_labels(species, tree):
    with pytest.raises(cm.DataError, match="labels of its own"):
        fit_relatives(species, "y ~ known(species, K, levels=n)", K=tree, n=tree.index[::-1])


def test_an_identity_matrix_gives_independent_effects(species, tree):
    identity = pd.DataFrame(np.eye(40), tree.index, tree.index)
    plain = fit_relatives(species, "y ~ x + (1 | species)")
    assert fit_relatives(species, K=identity).llf == pytest.approx(plain.llf, abs=1e-6)


@pytest.mark.parametrize(
    ("graph", "message"),
    [
        (
            {a: own for a, own in GRAPH.items() if a != 52},
            r"area has 52, which bym\(area, W\) lacks",
        ),
        (GRAPH | {52: [0]}, "W is not symmetric: it has 1 from 52 to 0"),
        (GRAPH | {52: [99]}, "W names 99 as a neighbour, but has no list for it"),
        (GRAPH | {52: None}, r"W\[52\] must be a list of neighbours"),
        ({area: [] for area in GRAPH}, "no area has a neighbour"),
        (pd.DataFrame(abs(np.subtract.outer(range(53), range(53)))), "looks like distances"),
        (np.ones((53, 53)), "W has no labels"),
    ],
)
def test_a_bad_graph_is_named(areas, graph, message):
    with pytest.raises(cm.DataError, match=message):
        fit_map(areas, graph)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda k: 1 - k, "not a covariance: the variance of 'species 0' is 0"),
        (lambda k: 2 * np.eye(40) - k, "not a covariance: it has the negative eigenvalue"),
        (lambda k: k + np.tri(40), "K is not symmetric"),
        (lambda k: k.reset_index(), "If a column holds the labels, make it the index"),
        (lambda k: k.mask(k == 1), "missing or infinite"),
        (lambda k: k.iloc[:-1, :-1], "species has 'species 39', which"),
        (lambda k: k.rename(index={"species 1": "species 0"}), "the label 'species 0' twice"),
    ],
)
def test_a_bad_covariance_is_named(species, tree, spoil, message):
    with pytest.raises(cm.DataError, match=message):
        fit_relatives(species, K=spoil(tree))


def test_a_matrix_that_was_not_passed_is_named(species):
    with pytest.raises(cm.FormulaError, match="needs K in the context"):
        fit_relatives(species)
