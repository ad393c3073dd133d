"""What a fit keeps of its rows, as JSON and back."""

from typing import Any

import numpy as np

from countmix.model.findings import ClusterMeans, Findings, Modes, NamedRows
from countmix.model.fitted import Fitted
from countmix.model.smearing import SmearingError, normal_error
from countmix.model.statistics import Statistics
from countmix.output.saving.fields import Fields, write_number, write_numbers, write_packed

SUMS = (
    "pearson_chi2",
    "deviance",
    "score_numerator",
    "score_variance",
    "fitted_total",
    "observed_total",
    "worst_chi2",
    "largest_count",
)
ROW_NAMES = ("worst_row", "largest_row")


def write_findings(findings: Findings) -> dict[str, Any]:
    named = findings.named_rows
    return {
        "clusters": [
            {
                "modes": write_packed(modes.modes),
                "covariances": write_packed(modes.covariances),
                "constant": write_packed(means.constant),
                "linear": write_packed(means.linear),
                "quadratic": write_packed(means.quadratic),
            }
            for modes, means in zip(findings.modes, findings.cluster_means, strict=True)
        ],
        "named_rows": named
        and {
            "modes": write_packed(named.modes),
            "variances": write_packed(named.variances),
            "log_factors": write_packed(named.log_factors),
        },
        "smearing": {
            "rate_total": write_number(findings.rate_total),
            "log_factor": write_number(findings.log_smearing),
            "gradient": write_numbers(findings.smearing_error.gradient),
            "noise_variance": write_number(findings.smearing_error.noise_variance),
        },
        "statistics": {
            **{key: write_number(getattr(findings.statistics, key)) for key in SUMS},
            **{key: getattr(findings.statistics, key) for key in ROW_NAMES},
        },
    }


def read_findings(fit: Fields, fitted: Fitted, version: int) -> Findings:
    """`fitted` has the rest of the file."""
    shapes = [(len(g.levels), len(g.effects)) for g in fitted.encoding.groupings]
    clusters = list(zip(fit.parts("clusters", len(shapes)), shapes, strict=True))
    modes = [
        Modes(part.packed("modes", levels, q), part.packed("covariances", levels, q, q))
        for part, (levels, q) in clusters
    ]
    statistics = _read_statistics(fit.part("statistics"))
    if version == 1:
        return _as_in_format_1(fitted, modes, statistics)

    effects = sum(q for _, q in shapes)
    cluster_means = [
        ClusterMeans(
            part.packed("constant", levels),
            part.packed("linear", levels, q),
            part.packed("quadratic", levels, q, effects),
        )
        for part, (levels, q) in clusters
    ]
    smearing = fit.part("smearing")
    error = SmearingError(
        smearing.numbers("gradient", fitted.layout.size, finite=False),
        smearing.number("noise_variance"),
    )
    smearing.require("noise_variance", not error.noise_variance < 0, "a variance")
    smearing.require("rate_total", not smearing.number("rate_total") <= 0, "positive")
    return Findings(
        modes,
        cluster_means,
        _read_named_rows(fit, fitted),
        statistics,
        smearing.number("rate_total"),
        smearing.number("log_factor"),
        error,
    )


def _as_in_format_1(fitted: Fitted, modes: list[Modes], statistics: Statistics) -> Findings:
    """Its means took known clusters at their modes, and the row effect as normal."""
    effects = sum(own.modes.shape[1] for own in modes)
    cluster_means = [
        ClusterMeans(np.zeros(len(own.modes)), own.modes, np.zeros((*own.modes.shape, effects)))
        for own in modes
    ]
    log_factor = fitted.row_variance / 2
    rate_total = statistics.fitted_total * float(np.exp(-log_factor))
    return Findings(
        modes, cluster_means, None, statistics, rate_total, log_factor, normal_error(fitted.layout)
    )


def _read_named_rows(fit: Fields, fitted: Fitted) -> NamedRows | None:
    if fitted.row_grouping is None:
        return None
    named, levels = fit.part("named_rows"), len(fitted.row_grouping.levels)
    return NamedRows(
        named.packed("modes", levels),
        named.packed("variances", levels),
        named.packed("log_factors", levels),
    )


def _read_statistics(sums: Fields) -> Statistics:
    values: dict[str, Any] = {key: sums.number(key) for key in SUMS}
    sums.require("observed_total", 0 < values["observed_total"] < 1e150, "a total of counts")
    parts = not values["worst_chi2"] > 2 * values["pearson_chi2"]
    sums.require("worst_chi2", parts, "a part of pearson_chi2")
    sums.require("score_variance", not values["score_variance"] <= 0, "positive")
    values.update({key: sums.value(key, str) for key in ROW_NAMES})
    return Statistics(**values)
