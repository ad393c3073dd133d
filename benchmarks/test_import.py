"""What `import countmix` adds to importing its dependencies."""

import compileall
import subprocess
import sys
from pathlib import Path

import countmix

LIMIT = 0.1
HEAVY = ("matplotlib", "dask", "scipy.stats")
SCRIPT = f"""
import sys, time
start = time.perf_counter()
import formulaic, numpy, pandas, scipy.sparse.linalg, scipy.special
middle, before = time.perf_counter(), set(sys.modules)
import countmix
print(middle - start, time.perf_counter() - middle, *set({HEAVY}) & set(sys.modules) - before)
"""


def test_import(report):
    compileall.compile_dir(Path(countmix.__file__).parent, quiet=1)  # as an installer does
    runs = [
        subprocess.check_output([sys.executable, "-c", SCRIPT], text=True).split() for _ in range(5)
    ]
    dependencies, ours = (min(float(run[part]) for run in runs) for part in (0, 1))
    heavy = runs[0][2:]
    report.sentences.append(
        f"`import countmix` adds {ours:.3f} s to the {dependencies:.2f} s of its dependencies "
        f"(limit {LIMIT} s){' (missed)' * (ours > LIMIT)}. Of {', '.join(HEAVY)}, it imports "
        + (f"{', '.join(heavy)} (missed)." if heavy else "none.")
    )
