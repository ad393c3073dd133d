"""How the release that saves format 1 wrote this folder. Never run it with a later one."""

import json
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

import countmix as cm

FORMULAS = {
    "operators": "y ~ x %in% f + (z - 1) + (1 + k):I(z^2) + I(z * k %in% c(0, 3))",
    "margins": "y ~ x:z + x:f + z:b",
    "choices": "y ~ ifelse(z < 2, 'p', ifelse(z < 3, 'q', 'r')) + factor(ifelse(b, TRUE, FALSE))",
    "functions": "y ~ scale(round(x, 1)) + cut(z, c(0, 2, 9), c('p', 'q'), FALSE)"
    " + exp(b + 0 | k > 2)",
    "splines": "y ~ cc(z, df=3) + cr(x, df=2, constraints='center') + bs(dose, df=5) + poly(k, 2)",
    "context": "y ~ weigh(x, v) + since(k) + I(f == c('a', 'b')) + stats::offset(log(z))",
    "groups": "y ~ C(k, contr.treatment(3)) + (0 + b | f %in% k)",
}
CONTEXT = {"weigh": lambda x, v: x * len(v * 2), "v": np.ones(3), "since": lambda k: k - k.min()}

if __name__ == "__main__":
    folder, rows, rng = Path(__file__).parent, 45, np.random.default_rng(0)
    data = pd.DataFrame({"x": rng.integers(-20, 20, rows) / 20, "z": rng.integers(2, 9, rows) / 2})
    data["k"], data["f"] = np.arange(rows) % 3 + 1, rng.choice(["a", "b", "c"], rows)
    data["b"], data["dose"] = rng.random(rows) < 0.5, rng.uniform(-4, 4, rows).round(1).clip(0)
    data["y"] = rng.poisson(np.exp(1.5 + data.b * (data.f == "a") + data.x / 2))
    data.to_csv(folder / "rows.csv", index=False)
    data, expected = pd.read_csv(folder / "rows.csv"), {}
    warnings.simplefilter("ignore", cm.FitWarning)
    for name, formula in FORMULAS.items():
        cm.fit(formula, data, "poisson", context=CONTEXT).save(folder / f"{name}.json")
        fit = cm.load(folder / f"{name}.json", context=CONTEXT)
        names = [*fit.params.index, *fit.sd.index]
        expected[name] = {"formula": formula, "names": names, "means": fit.predict(data).tolist()}
    (folder / "expected.json").write_text(json.dumps(expected) + "\n")
