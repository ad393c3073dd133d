"""The options of a fit, checked before any data are read."""

import difflib
import os
from collections.abc import Collection
from dataclasses import dataclass
from numbers import Integral, Real

from countmix import _core
from countmix.estimation.families import FAMILIES, Family

MAX_THREADS = 1024
MAX_REPEATS = 10_000_000


@dataclass(frozen=True)
class Options:
    family: Family
    method: str
    nodes: int | None
    robust: bool
    threads: int | None
    progress: bool | None

    @property
    def workers(self) -> int:
        """The threads to use here and now, which an unpickled fit must ask afresh."""
        return self.threads or usable_cores()


def usable_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def read_options(
    family: str = "olre",
    method: str = "auto",
    nodes: int | None = None,
    cov: str = "model",
    cluster: object = None,
    threads: int | None = None,
    progress: bool | None = None,
) -> Options:
    check_choice("family", family, FAMILIES)
    check_choice("method", method, ("auto", "laplace", "quadrature"))
    check_choice("cov", cov, ("model", "robust"))
    nodes = _whole_number("nodes", nodes, _core.MAX_NODES)
    if nodes is not None and method != "quadrature":
        raise ValueError(f'method="{method}" would ignore nodes={nodes}; use method="quadrature".')
    if progress is not None and not isinstance(progress, bool):
        raise ValueError(f"progress must be True, False or None, not {progress!r}.")
    robust = cov == "robust" or cluster is not None
    threads = _whole_number("threads", threads, MAX_THREADS)
    return Options(FAMILIES[family], method, nodes, robust, threads, progress)


def check_choice(option: str, value: object, choices: Collection[str]) -> None:
    if isinstance(value, str) and value in choices:
        return
    nearest = difflib.get_close_matches(str(value).lower(), choices, n=1)
    hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
    listed = ", ".join(map(repr, choices))
    raise ValueError(f"{option} must be one of {listed}, not {value!r}.{hint}")


def check_alpha(alpha: object) -> None:
    if not isinstance(alpha, Real) or not 0 < float(alpha) < 1:
        raise ValueError(f"alpha must be between 0 and 1 (0.05 for 95%), not {alpha!r}.")


def check_repeats(n: object, name: str = "n") -> None:
    if _whole_number(name, n, MAX_REPEATS) is None:
        raise ValueError(f"{name} must be a whole number, not None.")


def _whole_number(option: str, value: object, largest: int) -> int | None:
    if value is None:
        return None
    if isinstance(value, bool) or not isinstance(value, Integral) or not 1 <= int(value) <= largest:
        raise ValueError(f"{option} must be a whole number from 1 to {largest}, not {value!r}.")
    return int(value)
