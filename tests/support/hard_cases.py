"""Problems that once failed the convergence campaign, frozen as data in tests/hard_cases.

`cases.jsonl` has a line for each, and NAME.npz has its columns. All the counts are simulated.
"""

import json
import re
from dataclasses import asdict, dataclass, fields
from pathlib import Path

import numpy as np
import pandas as pd

from support.examination import Problem

FOLDER = Path(__file__).parents[1] / "hard_cases"
INDEX = FOLDER / "cases.jsonl"


@dataclass(frozen=True)
class HardCase:
    name: str
    kind: str
    """What went wrong with it."""
    loglik: float | None
    """The highest maximum known; None if no search has found one."""
    model: dict
    """The problem, less its data."""
    shortfall: float = 0.0
    """How far below that maximum the search is known to end, as at the edge of a ridge."""
    scatter: float = 0.0
    """How much further below it rounding can put the end, from one build to another. That is so
    for generalized Poisson fits that run off, or whose floored Laplace approximation has jumps."""
    restart_fails: bool = False
    """Whether a plain ascent from the truth is known to find no maximum."""
    slow: bool = False

    def problem(self):
        with np.load(FOLDER / f"{self.name}.npz") as columns:
            data = pd.DataFrame(dict(columns))
        terms = {key: tuple(value) for key, value in self.model.items() if key.endswith("terms")}
        return Problem(data, **self.model | terms)


def freeze(name, kind, problem, loglik, **known):
    """Adds a case, keeping only the columns that its formulas use, each in its smallest type."""
    formulas = " ".join([problem.formula, *problem.zero_terms, *problem.dispersion_terms])
    used = re.findall(r"\w+", formulas)
    columns = {label: _compact(values) for label, values in problem.data.items() if label in used}
    with (FOLDER / f"{name}.npz").open("xb") as file:
        np.savez_compressed(file, **columns)
    model = {f.name: getattr(problem, f.name) for f in fields(problem) if f.name != "data"}
    with INDEX.open("a", encoding="utf-8") as index:
        print(json.dumps(asdict(HardCase(name, kind, loglik, model, **known))), file=index)


def _compact(column):
    if not pd.api.types.is_numeric_dtype(column):
        return column.to_numpy(dtype=str)
    return pd.to_numeric(column, downcast="unsigned").to_numpy()


def _read_index():
    lines = INDEX.read_text(encoding="utf-8").splitlines()
    return {case.name: case for case in (HardCase(**json.loads(line)) for line in lines)}


CASES = _read_index()
