"""The usual models for one formula, and the further ones that the data suggest."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from countmix.families import COMPOIS, FAMILIES, POISSON, Family
from countmix.formula.design import Sample
from countmix.formula.parts import Role
from countmix.model.fitted import Fitted
from countmix.model.fitting import fit_sample, is_redundant
from countmix.model.options import Options

USUAL_FAMILIES = tuple(
    family for family in FAMILIES.values() if family.has_likelihood and family.is_poisson_at_zero
)
SUGGESTIVE_GAIN = 2.71 - 2
"""The fall in AIC at which a one-sided likelihood-ratio test of one more parameter reaches 5%."""


@dataclass(frozen=True)
class Candidate:
    family: Family
    keeps_random_terms: bool = True
    adds_zero_inflation: bool = False

    def rows(self, sample: Sample) -> Sample:
        """A family without a parameter goes without the dispersion's formula."""
        if not self.keeps_random_terms:
            sample = sample.ungrouped()
        if self.adds_zero_inflation:
            sample = sample.with_constant_zero_inflation()
        return sample.for_family(self.family)


FitCandidate = Callable[[Candidate], Fitted]


def fit_in_memory(sample: Sample, options: Options, candidate: Candidate) -> Fitted:
    return fit_sample(candidate.rows(sample), replace(options, family=candidate.family))


def fit_candidates(
    fit: FitCandidate, sample: Sample, families: Sequence[Family] | None
) -> list[Fitted]:
    """Each family with the formula's random terms and, if it has any, without them.

    If no families are named, the usual ones are joined by those that the data suggest. `sample`
    has the rows or their pilot, and tells what the formula holds.
    """
    chosen = families or USUAL_FAMILIES
    kept = [family for family in chosen if not is_redundant(family, sample)] or [POISSON]
    fits = {candidate: fit(candidate) for candidate in map(Candidate, kept)}
    if families is None:
        if sample.encoding.wrapper.is_plain:
            fits |= _with_extra_zeros(fit, fits)
        fits |= _with_underdispersion(fit, fits)
    if not sample.has_count_groupings:
        return list(fits.values())
    ungrouped = [fit(Candidate(family, keeps_random_terms=False)) for family in chosen]
    return [*fits.values(), *ungrouped]


def _with_extra_zeros(fit: FitCandidate, fits: dict[Candidate, Fitted]) -> dict[Candidate, Fitted]:
    """Every family with zero inflation, if that improves the best of them."""
    best = _best(fits)
    trial = replace(best, adds_zero_inflation=True)
    tried = fit(trial)
    if not _improves(tried, fits[best]):
        return {}
    inflated = (replace(candidate, adds_zero_inflation=True) for candidate in fits)
    return {candidate: tried if candidate == trial else fit(candidate) for candidate in inflated}


def _with_underdispersion(
    fit: FitCandidate, fits: dict[Candidate, Fitted]
) -> dict[Candidate, Fitted]:
    """Conway-Maxwell-Poisson, if it improves on a best model that has rows at the Poisson limit."""
    best = _best(fits)
    fitted = fits[best]
    is_partly_poisson = fitted.estimates.runaway[fitted.layout.place(Role.DISPERSION)].any()
    if best.family.has_parameter and not is_partly_poisson:
        return {}
    trial = replace(best, family=COMPOIS)
    tried = fit(trial)
    return {trial: tried} if _improves(tried, fitted) else {}


def _best(fits: dict[Candidate, Fitted]) -> Candidate:
    return min(fits, key=lambda candidate: fits[candidate].aic)


def _improves(tried: Fitted, best: Fitted) -> bool:
    return tried.estimates.status != "not_converged" and tried.aic < best.aic - SUGGESTIVE_GAIN
