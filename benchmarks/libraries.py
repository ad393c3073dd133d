"""Each library's whole call, from a frame and a formula to estimates with standard errors.

A call returns the standard errors and a function for the log-likelihood, so that a library that
works it out only on request is not charged for it. Peers are imported on first use, which the
warm-up absorbs, so that countmix can be timed without them.
"""

import re
from functools import partial

import formulaic
import numpy as np
from scipy import stats


def fit_countmix(model, data):
    import countmix as cm

    fit = cm.fit(
        model.formula(model.random),
        data,
        family=model.family,
        method=model.method,
        **model.parts,
    )
    assert fit.converged, fit.notes
    return fit.bse, lambda: fit.llf


def random_terms(model):
    return " + ".join(filter(None, [model.random, "(1|row)" * (model.family == "olre")]))


def fit_glmm(model, data, nodes=1):
    import glmm

    family = {"poisson": "poisson", "olre": "poisson", "nb2": "negativebinomial"}[model.family]
    fit = glmm.fit(data, model.formula(random_terms(model)), family, nagq=nodes, anova_test="Wald")
    return fit.se, lambda: fit.loglik


def fit_gpboost(model, data, solver="cholesky"):
    import gpboost

    likelihood = {
        "poisson": "poisson",
        "olre": "poisson",
        "nb2": "negative_binomial",
        "nb1": "negative_binomial_1",
    }[model.family]
    y, design = formulaic.model_matrix(model.formula(), data, output="numpy")
    factors = re.findall(r"\(1\|(\w+)\)", random_terms(model))
    structure = {"group_data": data[factors].to_numpy()} if factors else {"num_data": len(data)}
    fit = gpboost.GPModel(
        likelihood="zero_inflated_" * model.inflated + likelihood,
        matrix_inversion_method=solver if len(factors) > 1 else "default",
        **structure,
    )
    fit.fit(y=np.ravel(y), X=np.asarray(design))
    return fit.get_coef(std_err=True).iloc[1], lambda: -fit.get_current_neg_log_likelihood()


def fit_glum(model, data):
    import glum

    fit = glum.GeneralizedLinearRegressor(
        family=model.family, alpha=0, formula=model.formula(), drop_first=True
    ).fit(data)
    errors = fit.std_errors(
        data, data["y"].to_numpy(), dispersion=1, robust=False, expected_information=True
    )
    return errors, lambda: stats.poisson.logpmf(data["y"], fit.predict(data)).sum()


def fit_pyfixest(model, data):
    """The wide factor is absorbed, so it gets no standard errors."""
    import pyfixest

    fit = pyfixest.fepois(model.formula().replace("+ h", "| h"), data, vcov="iid", copy_data=False)
    return fit.se(), lambda: stats.poisson.logpmf(data["y"], fit.predict(type="response")).sum()


def fit_statsmodels(model, data):
    import statsmodels.api as sm

    kind, options = {
        ("poisson", False): (sm.Poisson, {}),
        ("nb2", False): (sm.NegativeBinomial, {"loglike_method": "nb2"}),
        ("nb1", False): (sm.NegativeBinomial, {"loglike_method": "nb1"}),
        ("genpoisson", False): (sm.GeneralizedPoisson, {"p": 2}),
        ("poisson", True): (sm.ZeroInflatedPoisson, {}),
        ("nb2", True): (sm.ZeroInflatedNegativeBinomialP, {"p": 2}),
    }[model.family, model.inflated]
    # The faster of its optimisers that reach the maximum.
    method = "newton" if kind in (sm.Poisson, sm.NegativeBinomial) else "bfgs"
    prepared = kind.from_formula(model.formula(), data, **options)
    fit = prepared.fit(method=method, maxiter=500, disp=False)
    return fit.bse, lambda: fit.llf


LIBRARIES = {
    "countmix": fit_countmix,
    "glmm": fit_glmm,
    "glmm_15_nodes": partial(fit_glmm, nodes=15),
    "gpboost": fit_gpboost,
    "gpboost_iterative": partial(fit_gpboost, solver="iterative"),
    "glum": fit_glum,
    "pyfixest": fit_pyfixest,
    "statsmodels": fit_statsmodels,
}
