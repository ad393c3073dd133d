"""glmmTMB as a peer. It times itself, so that starting R and passing the data are not charged.

Rscript must be on the PATH, or named by the RSCRIPT variable.
"""

import tempfile
from pathlib import Path

from support.glmmtmb import as_fields, in_glmmtmb_terms, run_r

# Its other setting for speed, `profile = TRUE`, took four times the CPU time on the first workload.
THREADS = {"glmmtmb": 2, "glmmtmb_one_thread": 1}
SECONDS_TO_START = 4  # more than R needs to load glmmTMB and the data


def run_glmmtmb(library, model, data, time_limit):
    """The seconds that the fit took, its log-likelihood and its standard errors.

    Raises `subprocess.TimeoutExpired` if the fit passes the limit.
    """
    with tempfile.TemporaryDirectory() as folder:
        rows, request = Path(folder, "rows.csv"), Path(folder, "request")
        data.to_csv(rows, index=False)
        terms = in_glmmtmb_terms(model.formula(model.random), model.family, model.parts)
        request.write_text(as_fields(terms | {"threads": THREADS[library], "data": rows}))
        printed = run_r(Path(__file__).with_suffix(".R"), request, time_limit + SECONDS_TO_START)
    seconds, loglik, *errors = printed.split()
    return float(seconds), float(loglik), [float(error) for error in errors]
