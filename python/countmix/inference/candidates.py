"""The usual models for one formula."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from countmix.design import Sample
from countmix.estimation.families import Family
from countmix.estimation.fitted import Fitted
from countmix.estimation.fitting import fit_sample
from countmix.estimation.options import Options


def fit_candidates(
    sample: Sample, options: Options, families: Sequence[Family]
) -> Iterator[Fitted]:
    """Each family without the formula's random terms and, if it has any, with them."""
    samples = [sample]
    if sample.groupings:
        encoding = replace(sample.encoding, groupings=())
        samples.insert(0, replace(sample, groupings=(), encoding=encoding))
    for rows in samples:
        for family in families:
            yield fit_sample(rows, replace(options, family=family))
