"""Asks glmmTMB for a model, for the benchmarks and the validation. The tests never run R."""

import os
import subprocess

FAMILIES = {"poisson": "poisson", "nb1": "nbinom1", "nb2": "nbinom2", "compois": "compois"}


def in_glmmtmb_terms(formula, family, options):
    """`options` are those of `cm.fit`. A hurdle is a zero formula beside a truncated family."""
    truncates = "hurdle" in options or "truncated" in options
    return {
        "formula": formula,
        "family": f"truncated_{FAMILIES[family]}" if truncates else FAMILIES[family],
        "zero": f"~{options.get('zero_inflation') or options.get('hurdle') or 0}",
        "dispersion": f"~{options.get('dispersion', 1)}",
    }


def as_fields(values):
    """The text that R's `read.dcf` reads."""
    return "".join(f"{field}: {value}\n" for field, value in values.items())


def run_r(script, argument, time_limit=None):
    """What the script prints."""
    command = [os.environ.get("RSCRIPT", "Rscript"), script, argument]
    return subprocess.check_output(command, text=True, timeout=time_limit)
