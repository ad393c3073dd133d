"""The printed form of the overdispersion measures."""

import math

from countmix.inference.overdispersion import Measures
from countmix.report.document import Document, Heading, Table, number, pvalue


def describe_overdispersion(found: Measures) -> Document:
    chi2 = f"chi-squared {number(found.pearson_chi2)} on {found.df_resid:,} degrees of freedom"
    rows = [
        ("Pearson ratio", f"{number(found.pearson_ratio)} ({chi2})"),
        ("Deviance ratio", number(found.deviance_ratio)),
    ]
    if not math.isnan(found.relative_variance):
        rows.append(("Relative variance", f"{number(found.relative_variance)} among like rows"))
    test = f"z = {number(found.score)}, one-sided p-value {pvalue(found.score_pvalue)}"
    rows.append(("Score test", test))
    return Document([Heading(f"Overdispersion of the Poisson model {found.formula}"), Table(rows)])
