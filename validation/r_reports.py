"""Marginal means beside emmeans, and R-squared and ICC beside performance, for docs/reporting.md.

    PYTHONPATH=tests python validation/r_reports.py

It needs R with glmmTMB, emmeans, multcomp, multcompView, performance and jsonlite. Rscript must be
on the PATH, or named by the RSCRIPT variable. R's numbers go to tests/results/r_reports.json.
"""

import json
import tempfile
from pathlib import Path

from support import reports
from support.glmmtmb import FAMILIES, as_fields, run_r

HERE = Path(__file__).parent
PINNED = HERE.parent / "tests" / "results" / "r_reports.json"


def from_r(report):
    with tempfile.TemporaryDirectory() as folder:
        reports.load(report).to_csv(Path(folder, "data.csv"), index=False)
        fields = {
            "formula": report.formula,
            "family": FAMILIES[report.family],
            "means": "~" + " * ".join(report.factors) + (f" | {report.by}" if report.by else ""),
            "shares": report.has_r2,
        }
        Path(folder, "model").write_text(as_fields(fields))
        return {"formula": report.formula, **json.loads(run_r(HERE / "r_reports.R", folder))}


def main():
    answers = [from_r(report) for report in reports.REPORTS]
    PINNED.write_text("[\n" + ",\n".join(map(json.dumps, answers)) + "\n]\n")
    for report, theirs in zip(reports.REPORTS, answers, strict=True):
        found = reports.ours(report)
        gaps = ", ".join(f"{key} {gap:.0e}" for key, gap in reports.gaps(found, theirs).items())
        letters = "equal" if found["letters"] == theirs["letters"] else "DIFFER"
        print(f"{report.family}, {report.formula}\n    {gaps}; letters {letters}")


if __name__ == "__main__":
    main()
