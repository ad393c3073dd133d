"""The usual models for one formula."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from countmix.formula.design import Sample
from countmix.model.families import Family
from countmix.model.fitted import Fitted
from countmix.model.fitting import fit_sample
from countmix.model.options import Options


def fit_candidates(
    sample: Sample, options: Options, families: Sequence[Family]
) -> Iterator[Fitted]:
    """Each family without the formula's random terms and, if it has any, with them."""
    for rows in [sample.ungrouped(), sample] if sample.groupings else [sample]:
        for family in families:
            yield fit_sample(rows, replace(options, family=family))
