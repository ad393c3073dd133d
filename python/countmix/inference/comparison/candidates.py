"""The usual models for one formula."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from countmix.families import Family
from countmix.formula.design import Sample
from countmix.model.fitted import Fitted
from countmix.model.fitting import fit_sample
from countmix.model.options import Options


def fit_candidates(
    sample: Sample, options: Options, families: Sequence[Family]
) -> Iterator[Fitted]:
    """Each family without the formula's random terms and, if it has any, with them.

    A family without a parameter goes without the dispersion's formula.
    """
    for rows in [sample.ungrouped(), sample] if sample.has_count_groupings else [sample]:
        for family in families:
            yield fit_sample(rows.for_family(family), replace(options, family=family))
