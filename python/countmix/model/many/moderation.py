"""Variances that are shrunk to a trend over all the responses, by empirical Bayes."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from countmix import _core
from countmix.errors import DataError
from countmix.formula.parts import Role
from countmix.model.integration import refusing_large_models
from countmix.model.many.batches import Progress, over_batches
from countmix.model.many.refits import RefitPlan, core_responses
from countmix.model.many.responses import ResponseBatch, Responses
from countmix.model.many.variance_prior import VariancePrior, learn_prior
from countmix.model.many.variance_profile import VarianceProfiles
from countmix.model.probes import find_null_space
from countmix.tables.arrays import Floats

MODERATED_FAMILIES = ("olre", "nb2", "poisson")
FEWEST_RESPONSES = 30
# With fewer counts than this for each coefficient, a restricted likelihood favours large variances
# whatever the truth. Such responses get the prior, but do not teach it.
COUNTS_PER_COEFFICIENT = 4


@dataclass(frozen=True, eq=False)
class Moderation:
    """The variances are the family's parameter, if it has one, and then those of the effects."""

    profiles: tuple[VarianceProfiles, ...]
    priors: tuple[VariancePrior, ...]
    variances: Floats
    """Responses by variances by what `VariancePrior.posterior` gives; NaN if not fitted."""


class TooFewResponses(Exception):
    """Its argument is the number that say anything of some variance."""


def check_moderated(plan: RefitPlan) -> None:
    """Refuses a model whose variances cannot be moderated."""
    options, encoding = plan.options, plan.sample.encoding
    family = options.family
    correlated = [g.name for g in encoding.groupings if len(set(g.terms)) < len(g.terms)]
    structured = [curve.term for curve in encoding.fixed.curves]
    structured += [g.name for g in encoding.groupings if g.kind]
    named = ", ".join(dict.fromkeys(structured))
    obstacles = {
        f"{named}: only independent effects are moderated": bool(named),
        f'family="{family.name}". Use "nb2" or "olre"': family.name not in MODERATED_FAMILIES,
        'plain Poisson, which has no variance to share. Use family="nb2" or "olre"': (
            not family.has_parameter and not encoding.groupings
        ),
        "zero inflation, a hurdle or truncation": not encoding.wrapper.is_plain,
        "a dispersion formula": Role.DISPERSION in encoding.other_formulas,
        f"the correlated effects of {', '.join(correlated)}. Write || for |": bool(correlated),
        "robust errors or sampling weights, since it trusts the model's variances": options.robust,
        'inference="asymptotic", since its tests are t and F': not options.is_adjusted,
        "a variance that this design cannot identify": plan.unidentified.entries.any(),
    }
    for obstacle, is_present in obstacles.items():
        if is_present:
            raise ValueError(f"moderate=True cannot be used with {obstacle}.")
    design = plan.sample.design
    if design.width >= plan.sample.nobs:
        rank = design.width - find_null_space(design, options.workers).shape[1]
        if rank >= plan.sample.nobs:
            raise DataError(
                f"moderate=True needs replicates, but the {rank} coefficients fit the "
                f"{plan.sample.nobs} rows exactly, which leaves nothing to learn a variance from."
            )


def learn_variances(plan: RefitPlan, responses: Responses, client: Any) -> Moderation:
    parts = over_batches(plan, responses, client, _profile, "Learning variances")
    means, packed = (np.concatenate(arrays) for arrays in zip(*parts, strict=True))
    all_profiles = tuple(map(VarianceProfiles, packed.swapaxes(0, 1)))
    variances, priors = np.full((*packed.shape[:2], 3), np.nan), []
    least_mean = COUNTS_PER_COEFFICIENT * plan.sample.design.width / plan.sample.nobs
    threads = plan.options.workers
    for k, profiles in enumerate(all_profiles):
        known = profiles.is_known
        teaches = known & (means >= least_mean)
        teachers = profiles.take(teaches)
        if (informative := np.count_nonzero(teachers.is_informative)) < FEWEST_RESPONSES:
            raise TooFewResponses(informative)
        prior = learn_prior(teachers, np.log(means[teaches]), threads)
        variances[known, k] = prior.posterior(profiles.take(known), np.log(means[known]), threads)
        priors.append(prior)
    return Moderation(all_profiles, tuple(priors), variances)


def _profile(plan: RefitPlan, batch: ResponseBatch, progress: Progress) -> tuple[Floats, Floats]:
    with refusing_large_models():
        return _core.profile_variances(*core_responses(plan, batch), progress)
