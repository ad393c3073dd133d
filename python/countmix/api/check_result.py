"""The result of `Fit.check`."""

from collections.abc import Sequence

import pandas as pd

from countmix.diagnostics.checks.run import Check
from countmix.model.fitted import Fitted
from countmix.output.report.check_wording import describe_checks, finding, verdict
from countmix.output.report.document import Document, Summarised


class Checks(Summarised):
    """What is still wrong with a fit. It prints its findings, and holds no training rows."""

    def __init__(self, fitted: Fitted, checks: Sequence[Check]) -> None:
        findings = [finding(fitted, check) for check in checks]
        self._document = describe_checks(fitted, checks, findings)
        columns = {
            "statistic": [check.outcome.statistic for check in checks],
            "unit": [check.outcome.unit for check in checks],
            "pvalue": [check.outcome.pvalue for check in checks],
            "adjusted_pvalue": [check.adjusted for check in checks],
            "flagged": [check.flagged for check in checks],
            "verdict": [verdict(fitted, check) for check in checks],
            "finding": findings,
        }
        self._table = pd.DataFrame(columns, [check.name for check in checks])

    @property
    def table(self) -> pd.DataFrame:
        """A row for each check; `flagged` allows for running them all."""
        return self._table.copy()

    @property
    def findings(self) -> tuple[str, ...]:
        """The sentences of the checks that were flagged or have a note."""
        return tuple(self._table.finding[self._table.verdict.isin(["flagged", "note"])])

    def summary(self) -> Document:
        return self._document
