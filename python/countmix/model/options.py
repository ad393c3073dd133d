"""The options of a fit, checked before any data are read."""

from __future__ import annotations

import os
import time
from dataclasses import dataclass, replace
from functools import lru_cache

from countmix import _core
from countmix.arguments import check_choice, whole_number
from countmix.families import FAMILIES, Family
from countmix.limits import MAX_THREADS

METHODS = ("auto", "laplace", "quadrature")
INFERENCES = ("adjusted", "asymptotic")


@dataclass(frozen=True)
class Options:
    family: Family
    method: str
    nodes: int | None
    robust: bool
    threads: int | None
    progress: bool | None
    inference: str

    @property
    def is_adjusted(self) -> bool:
        return self.inference == "adjusted"

    def unadjusted(self) -> Options:
        """For a refit that needs only the model's own large-sample errors, or none."""
        return replace(self, robust=False, inference="asymptotic")

    @property
    def scales_errors(self) -> bool:
        """Whether errors rest on quasi-Poisson's estimated scale, which cancels in a sandwich."""
        return not (self.family.has_likelihood or self.robust)

    @property
    def workers(self) -> int:
        """The threads to use here and now, which an unpickled fit must ask afresh."""
        return self.threads or usable_cores()


def usable_cores() -> int:
    """The cores that this process may use, within its affinity and its container's CPU quota."""
    return _cores_during(os.getpid(), int(time.monotonic()))


@lru_cache(maxsize=1)
def _cores_during(process: int, second: int) -> int:
    """Reading the quota would slow a small fit, so a process reads it at most once a second."""
    from joblib import cpu_count  # imported here to keep `import countmix` fast

    return int(cpu_count())


def read_options(
    family: str = "olre",
    method: str = "auto",
    nodes: int | None = None,
    cov: str = "model",
    cluster: object = None,
    threads: int | None = None,
    progress: bool | None = None,
    *,
    inference: str = "adjusted",
    weights: object = None,
) -> Options:
    _check_family(family)
    check_choice("method", method, METHODS)
    check_choice("cov", cov, ("model", "robust"))
    check_choice("inference", inference, INFERENCES)
    nodes = whole_number("nodes", nodes, _core.MAX_NODES)
    if nodes is not None and method != "quadrature":
        raise ValueError(f'method="{method}" would ignore nodes={nodes}; use method="quadrature".')
    if progress is not None and not isinstance(progress, bool):
        raise ValueError(f"progress must be True, False or None, not {progress!r}.")
    robust = cov == "robust" or cluster is not None or weights is not None
    threads = whole_number("threads", threads, MAX_THREADS)
    return Options(FAMILIES[family], method, nodes, robust, threads, progress, inference)


def _check_family(family: object) -> None:
    """R names a treatment of zeros within the family, where here it is an argument."""
    if isinstance(family, str) and family.lower().startswith(("trunc", "hurdle", "zi")):
        raise ValueError(
            f"family must be one of {', '.join(map(repr, FAMILIES))}, not {family!r}. Add "
            'truncated=True, hurdle="1" or zero_inflation="1" to one of these.'
        )
    check_choice("family", family, FAMILIES)
