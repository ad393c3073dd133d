"""The result of `Fit.check`."""

from collections.abc import Sequence

import pandas as pd

from countmix.diagnostics.checks.run import Check
from countmix.model.fitted import Fitted
from countmix.output.report.check_wording import describe_checks, finding, worth_reporting
from countmix.output.report.document import Document, Summarised


class Checks(Summarised):
    """What is still wrong with a fit. It prints its findings, and holds no training rows."""

    def __init__(self, fitted: Fitted, checks: Sequence[Check]) -> None:
        findings = [finding(fitted, check) for check in checks]
        self._document = describe_checks(fitted, findings)
        reported = worth_reporting(fitted, findings)
        self._findings = tuple(map(str, reported))
        self._remedy = (reported[0].advice.remedy or None) if reported else None
        columns = {
            "statistic": [check.outcome.statistic for check in checks],
            "unit": [check.outcome.unit for check in checks],
            "df": [check.outcome.df for check in checks],
            "pvalue": [check.outcome.pvalue for check in checks],
            "adjusted_pvalue": [check.adjusted for check in checks],
            "flagged": [check.flagged for check in checks],
            "verdict": [own.verdict for own in findings],
            "finding": list(map(str, findings)),
            "remedy": [own.advice.remedy for own in findings],
        }
        self._table = pd.DataFrame(columns, [check.name for check in checks])

    @property
    def table(self) -> pd.DataFrame:
        """A row for each check; `flagged` allows for running them all."""
        return self._table.copy()

    @property
    def findings(self) -> tuple[str, ...]:
        """The sentences of the flagged checks, in the order in which to mend them; then notes."""
        return self._findings

    @property
    def remedy(self) -> str | None:
        """The arguments of `fit` to add or replace for the first finding, if it has a cure."""
        return self._remedy

    def summary(self) -> Document:
        """The findings in plain words, with their cures.

        Returns:
            A report that prints as text, and has `as_text()`, `as_html()` and `as_latex()`.

        Example:
            >>> fit.check().summary().as_html()
        """
        return self._document
