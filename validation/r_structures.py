"""Series and relatives beside glmmTMB, and curves beside mgcv, for docs/structure.md.

    PYTHONPATH=tests python validation/r_structures.py

It needs R with glmmTMB, mgcv and jsonlite. Rscript must be on the PATH, or named by the RSCRIPT
variable. R's numbers go to tests/structures/r.json.
"""

import json
import tempfile
from pathlib import Path

import numpy as np

from support import real_structures as real
from support.glmmtmb import as_fields, run_r

HERE = Path(__file__).parent
PINNED = HERE.parent / "tests" / "structures" / "r.json"


def from_r(case):
    data = real.load(case)
    with tempfile.TemporaryDirectory() as folder:
        data.to_csv(Path(folder, "data.csv"), index=False)
        for name, matrix in real.context(data).items():
            matrix.to_csv(Path(folder, f"{name}.csv"))
        fields = {
            "formula": case.in_r,
            "family": case.family,
            "zero": f"~{case.zero_inflation or 0}",
            "curves": " ".join(case.curves),
            "points": real.GRID_POINTS,
        }
        Path(folder, "model").write_text(as_fields(fields))
        return {"formula": case.in_r, **json.loads(run_r(HERE / "r_structures.R", folder))}


def main():
    answers = [from_r(case) for case in real.CORRELATED + real.CURVED]
    PINNED.write_text("[\n" + ",\n".join(map(json.dumps, answers)) + "\n]\n")
    for case, theirs in zip(real.CORRELATED + real.CURVED, answers, strict=True):
        print(f"{case.data}, {case.family}: {case.formula}")
        if not case.curves:
            print(f"    log-likelihood {real.fit(case, method='laplace').llf - theirs['llf']:+.0e}")
            continue
        ours = real.fit(case)
        for variable, edf in zip(case.curves, ours.edf, strict=True):
            known = theirs["curves"][variable]
            gaps = (real.curve(ours, real.load(case), variable) - known["fit"]) / known["se"]
            print(
                f"    {variable}: within {np.abs(gaps).max():.3f} standard errors; "
                f"edf {edf:.2f} and mgcv's {known['edf']:.2f}"
            )


if __name__ == "__main__":
    main()
