"""Generates formulas, and checks that each means what it means in R or is refused.

    PYTHONPATH=tests python validation/r_formulas.py [COUNT] [--seed SEED] [--freeze]

It needs lme4, glmmTMB and jsonlite, and Rscript on the PATH or in RSCRIPT. With --freeze it writes
R's answers to the record that the tests read.
"""

import argparse
import json
import os
import random
import subprocess
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np

from support.r_formulas import RECORD, as_frame, verdict

ROWS = 120
LEVELS = {"h": ["wet", "dry"], "o": ["low", "mid", "high"]}
NUMBERS = ["x", "z", "k", "m", "`body mass`"]
FACTORS = [
    *("f", "f", "h", "h", "o", "b", "b", "factor(k)", "as.factor(b)", "as.character(k)"),
    *("relevel(h, ref = 'dry')", "relevel(factor(f), 'c')", "relevel(factor(f), ref = 2)"),
    *("relevel(factor(m), ref = 2)", "factor(f, levels = c('c', 'a', 'b'))"),
    *("C(h, contr.sum)", "C(factor(f), contr.helmert)", "C(o, contr.poly)", "C(o, contr.poly(3))"),
    *("C(factor(k), contr.treatment(3))", "C(factor(k), contr.treatment(3, base = 2))"),
    *("C(factor(f), contr.sum(3))", "C(factor(k), contr.SAS(3))", "C(factor(f), contr.SAS)"),
    *("cut(z, c(0, 2, 3, Inf))", "cut(m, c(0, 2, 4), include.lowest = TRUE)"),
    *("cut(k, c(1, 2, 9), right = FALSE)", "cut(m, c(0, 2, 4), c('p', 'q'), TRUE)"),
]
CURVES = [
    *("poly(x, 2)", "poly(z, degree = 3)", "poly(z, 2, raw = TRUE)", "scale(x)", "log(z, 2)"),
    *("scale(z, center = FALSE)", "scale(z, 2, 3)", "sqrt(`body mass`)", "round(x, 1)"),
    *("ns(x, 2)", "splines::ns(z, df = 3)", "ns(z, knots = c(2, 3))", "bs(x, df = 4)"),
    *("bs(z, knots = 3, degree = 2)", "bs(z, 3, degree = 1)", "ns(dose, df = 3)", "ns(-dose, 4)"),
    *("bs(dose, df = 5)", "bs(-dose, df = 5)", "bs(dose, df = 4)", "bs(-dose, df = 4)"),
    *("pmin(x, 0)", "as.integer(x)", "as.numeric(b)", "I(z %/% 0.1)", "I(x %% 0.5)"),
]
GROUPINGS = [
    *("g", "g", "s", "g:s", "g/s", "s/h/b", "g %in% s", "s * h", "g + s", "(s + h)/b", "s/(h + b)"),
    *("s:h/b", "factor(g)", "f", "s + g %in% h"),
]
EFFECTS = [
    *("1", "1", "1", "x", "1 + x", "0 + x", "x - 1", "x + z", "x * z", "x + (z - 1)", "f", "0 + f"),
    *("b", "0 + b", "x:b", "o", "log(z)", "poly(x, 2)", "x %in% f", "-1 + x + 1"),
]


def make_data():
    rng = np.random.default_rng(0)
    columns = {
        "y": rng.poisson(3, ROWS),
        "x": rng.normal(size=ROWS).round(2),
        "z": rng.uniform(1, 5, ROWS).round(2),
        "dose": np.where(rng.random(ROWS) < 0.55, 0, rng.uniform(1, 9, ROWS).round(1)),
        "body mass": rng.uniform(1, 3, ROWS).round(2),
        "k": rng.integers(1, 4, ROWS),
        "m": rng.integers(0, 5, ROWS),
        "b": rng.random(ROWS) < 0.5,
        "f": rng.choice(["a", "b", "c"], ROWS),
        "g": rng.choice(list("stuvwx"), ROWS),
        "s": rng.choice(list("ijk"), ROWS),
        **{name: rng.choice(levels, ROWS) for name, levels in LEVELS.items()},
        "probe": rng.normal(size=ROWS).round(3),
    }
    return {name: values.tolist() for name, values in columns.items()}


class Generator:
    """Joins pieces mostly without brackets, so that precedence decides what they mean."""

    def __init__(self, seed):
        self.random = random.Random(seed)

    def pick(self, *choices):
        """Calls the choice, if it is a function."""
        choice = self.random.choice(choices)
        return choice() if callable(choice) else choice

    def maybe_bracketed(self, text, share=0.25):
        return f"({text})" if self.random.random() < share else text

    def number(self, depth):
        if depth == 0:
            return self.pick(*NUMBERS, "2", "b")
        left, right = self.number(depth - 1), self.number(self.random.randrange(depth))
        divisor = self.pick("2", "3", "k")
        text = self.pick(
            f"{left} {self.pick('+', '-', '*', '*')} {right}",
            f"{left} {self.pick('/', '%%', '%/%')} {divisor}",
            self.pick(f"-{left}", f"{left}^2", f"2^-k * {left}", f"abs({left})"),
            f"{left} {self.pick('*', '+', '-')} {self.pick('k', 'm')} %in% c(1, 2)",
            lambda: f"ifelse({self.logical(depth - 1)}, {left}, {right})",
        )
        return self.maybe_bracketed(text)

    def logical(self, depth):
        if depth == 0:
            return self.pick(
                *("b", "x > 0", "f == 'a'", "h != 'wet'", "m %in% c(0, c(1, 3))", "k %in% 2"),
                *("f %in% c('a', 'c')", "b == k %in% c(1, 2)", "m <= k", "b == TRUE"),
            )
        left, right = self.logical(depth - 1), self.logical(depth - 1)
        text = self.pick(
            f"{left} {self.pick('&', '|')} {right}",
            f"!{left}",
            f"ifelse({left}, {right}, FALSE)",
            lambda: f"{self.number(depth)} {self.pick('<', '>=', '==', '!=')} {self.pick(1, 2)}",
        )
        return self.maybe_bracketed(text)

    def text(self, depth):
        if depth == 0:
            return self.pick("'p'", "'q'", "'r'", "'u'", "f", "as.character(h)", "as.character(k)")
        other = self.pick(lambda: self.text(depth - 1), lambda: self.text(0))
        return f"ifelse({self.logical(0)}, {self.text(depth - 1)}, {other})"

    def variable(self):
        depth = self.random.randint(1, 2)
        return self.pick(
            *[lambda: self.pick("x", "z", "f", "h", "b", "o", "`body mass`")] * 5,
            *[lambda: self.pick(*FACTORS)] * 2,
            *[lambda: self.pick(*CURVES)] * 2,
            lambda: f"I(x + {self.number(depth + 1)})",
            lambda: f"I({self.logical(depth)})",
            lambda: self.text(depth),
        )

    def terms(self, size):
        if size == 1:
            return self.pick("0", "1", "-1") if self.random.random() < 0.07 else self.variable()
        first = self.random.randint(1, size - 1)
        operator = self.pick(*[" + "] * 5, " - ", " * ", ":", ":", " / ", " %in% ")
        text = self.terms(first) + operator + self.terms(size - first)
        return f"({text})^2" if self.random.random() < 0.08 else self.maybe_bracketed(text, 0.4)

    def random_term(self):
        return f"({self.pick(*EFFECTS)} {self.pick('|', '|', '||')} {self.pick(*GROUPINGS)})"

    def formula(self):
        """The formula, and whether it has random terms."""
        is_mixed = self.random.random() < 0.2
        parts = [self.terms(self.random.randint(1, 2 if is_mixed else 4))]
        if is_mixed:
            parts += [self.random_term() for _ in range(self.pick(1, 1, 2))]
        if self.random.random() < 0.1:
            parts.append(
                self.pick("offset(log(z))", "offset(x / 9 - 1)", "offset(z)", "stats::offset(z)")
            )
        self.random.shuffle(parts)
        start = self.pick(*[""] * 8, "0 + ", "-1 + ", "1 + ")
        end = self.pick(*[""] * 12, " - 1", " + 0", " - 0", " + 1")
        return f"y ~ {start}{' + '.join(parts)}{end}", is_mixed


def ask_r(data, formulas):
    """`formulas` maps each to whether it has random terms."""
    request = {"data": data, "levels": LEVELS}
    request |= {"formulas": list(formulas), "is_mixed": list(formulas.values())}
    with tempfile.TemporaryDirectory() as folder:
        asked, answered = Path(folder, "request.json"), Path(folder, "answers.json")
        asked.write_text(json.dumps(request))
        script = Path(__file__).with_suffix(".R")
        subprocess.run([os.environ.get("RSCRIPT", "Rscript"), script, asked, answered], check=True)
        return json.loads(answered.read_text())


def freeze(versions, data, cases):
    """One line for the data, and one for each formula."""
    origin = f"validation/r_formulas.py and r_formulas.R, with {', '.join(versions)}"
    lines = [{"origin": origin, "levels": LEVELS, "data": data}, *cases]
    RECORD.write_text("".join(json.dumps(line, separators=(",", ":")) + "\n" for line in lines))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("count", nargs="?", type=int, default=600)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--freeze", action="store_true")
    options = parser.parse_args()
    data, generator = make_data(), Generator(options.seed)
    formulas = {f"y ~ {variable}": False for variable in FACTORS + CURVES}
    while len(formulas) < options.count:
        formulas.update([generator.formula()])
    reply = ask_r(data, formulas)
    frame, cases = as_frame(data, LEVELS), []
    for formula, readings in zip(formulas, reply["answers"], strict=True):
        if readings:
            outcome, detail = verdict(formula, frame, readings)
            cases.append({"formula": formula, "outcome": outcome, "readings": readings})
            if outcome != "agreed":
                print(f"{outcome}: {formula}\n    {detail}")
    counts = Counter(case["outcome"] for case in cases)
    print(f"R accepted {len(cases)} of {len(formulas)}: {dict(counts)}")
    if options.freeze:
        freeze(reply["versions"], data, cases)
    return counts["disagreed"]


if __name__ == "__main__":
    raise SystemExit(bool(main()))
