"""The functions and constants that a formula may use without a context."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from formulaic.transforms import contrasts
from formulaic.transforms.patsy_compat import Treatment

from countmix.data.columns import read_column
from countmix.data.labels import Labels
from countmix.formula.values import Factor, floats


def _elementwise(ufunc: np.ufunc, *arguments: Any) -> Any:
    if len(arguments) != ufunc.nin:  # NumPy would write into a further one
        raise TypeError(f"{ufunc.__name__} takes {ufunc.nin} argument(s)")
    return ufunc(*map(floats, arguments))


def _log(x: Any, base: Any = math.e) -> Any:
    return np.log(floats(x)) / np.log(floats(base))


def _round(x: Any, digits: int = 0) -> Any:
    return np.round(floats(x), digits)


def _clip(x: Any, low: Any, high: Any) -> Any:
    low, high = (None if end is None else floats(end) for end in (low, high))
    return np.clip(floats(x), low, high)


def _ifelse(test: Any, yes: Any, no: Any) -> Any:
    if not any(isinstance(choice, str | Labels) for choice in (yes, no)):
        return np.where(floats(test), floats(yes), floats(no))
    yes, no = (c.to_objects() if isinstance(c, Labels) else np.array(c, object) for c in (yes, no))
    return _factor(read_column(np.where(floats(test), yes, no), "ifelse").values)


def _factor(x: Any, contrasts: Any = None, *, levels: Any = None) -> Factor:
    factor = x if isinstance(x, Factor) else Factor(x)
    if not isinstance(factor.values, np.ndarray | Labels):
        raise TypeError("it needs one column")
    levels = factor.levels if levels is None else tuple(levels)
    return replace(factor, contrasts=contrasts, levels=levels)


def _r_factor(x: Any, levels: Any = None, **others: Any) -> Factor:
    if others:
        raise TypeError(f"it takes levels=, but not {next(iter(others))}=")
    return _factor(x, levels=levels)


def _relevel(x: Any, ref: Any) -> Factor:
    return replace(_factor(x), first=ref)


_CONTRASTS: dict[str, Callable[..., Any]] = {
    "Treatment": Treatment,
    "Sum": contrasts.SumContrasts,
    "Helmert": contrasts.HelmertContrasts,
    "Diff": contrasts.DiffContrasts,
    "Poly": contrasts.PolyContrasts,
    "contr.treatment": contrasts.TreatmentContrasts,
    "contr.SAS": contrasts.SASContrasts,
    "contr.sum": contrasts.SumContrasts,
    "contr.helmert": contrasts.HelmertContrasts,
    "contr.diff": contrasts.DiffContrasts,
    "contr.poly": contrasts.PolyContrasts,
    "contr.custom": contrasts.CustomContrasts,
}

_NUMPY = {
    f"np.{name}": partial(_elementwise, ufunc)
    for name, ufunc in vars(np).items()
    if isinstance(ufunc, np.ufunc) and ufunc.signature is None and ufunc.nout == 1
}
_BARE = ("log1p", "log2", "log10", "exp", "exp2", "expm1", "sqrt", "abs", "sign", "floor")
_TRIGONOMETRY = ("sin", "cos", "tan", "tanh")

FUNCTIONS: dict[str, Callable[..., Any]] = {
    **_NUMPY,
    **{name: _NUMPY[f"np.{name}"] for name in _BARE + _TRIGONOMETRY},
    **_CONTRASTS,
    **dict.fromkeys(("I", "offset"), lambda x: x),
    **dict.fromkeys(("factor", "as.factor", "as.character"), _r_factor),
    **dict.fromkeys(("ifelse", "np.where"), _ifelse),
    **dict.fromkeys(("round", "np.round"), _round),
    "as.numeric": floats,
    "C": _factor,
    "c": lambda *items: list(items),
    "ceiling": _NUMPY["np.ceil"],
    "log": _log,
    "np.clip": _clip,
    "pmax": _NUMPY["np.maximum"],
    "pmin": _NUMPY["np.minimum"],
    "relevel": _relevel,
}

ALTERNATIVES: dict[str, str] = {
    **dict.fromkeys(("mean", "sd"), "Use center(x) or scale(x), which carry over to new rows."),
    **dict.fromkeys(("s", "te"), "Penalised smooths are not supported; ns(x, df=4) is a spline."),
    **dict.fromkeys(("us", "diag"), "Write (x | g) for correlated effects, or else (x || g)."),
    **dict.fromkeys(("ar1", "ou", "toep"), "Serial correlation is not supported."),
    "cbind": "The response is one count; give its denominator as exposure=.",
    "interaction": "Write a:b, also in a random term: (1 | a:b).",
    "ordered": "For polynomial contrasts, write C(x, contr.poly).",
}
"""What to write in place of R's functions that a formula does not have."""

CONSTANTS: dict[str, Any] = {
    **_CONTRASTS,
    **dict.fromkeys(("TRUE", "T"), True),
    **dict.fromkeys(("FALSE", "F"), False),
    **dict.fromkeys(("pi", "np.pi"), np.pi),
    "np.e": math.e,
    "np.inf": np.inf,
}
