"""Imports within the package, and includes within the core, point one way."""

import ast
import re
from collections import Counter
from graphlib import TopologicalSorter
from pathlib import Path

import countmix

ROOT = Path(countmix.__file__).parent
# Each may import itself and those on earlier lines. A module belongs to the longest name above it.
LAYERS = [
    {"_core", "errors", "limits", "progress"},
    {"arguments", "tables"},
    {"families", "formula", "streaming.sources"},
    {"formula.design"},
    {"model"},
    {"model.many", "predict"},
    {"streaming"},
    {"inference"},
    {"diagnostics"},
    {"diagnostics.checks"},
    {"output", "output.report"},
    {"output.plots", "output.saving"},
    {"api"},
    {"study", "sklearn"},
]
CORE = Path(__file__).parents[1] / "cpp"
CORE_LAYERS = [
    *("numeric", "parallel", "data", "families", "wrappers", "effects", "optimiser", "likelihoods"),
    *("quadrature", "nested", "laplace", "propagation", "integration", "statistics"),
    *("conditioning", "search", "uncertainty", "fit", "postfit", "many", "bindings"),
]
MODULES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for path in ROOT.rglob("*.py")
    if path != ROOT / "__init__.py"
}


def imports(module):
    """Also those within functions and for type checking. The package's front is ""."""
    names = []
    for node in ast.walk(ast.parse(MODULES[module].read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{module} has a relative import"
            names += [f"{node.module}.{alias.name}" for alias in node.names]
    ours = [name.partition(".")[2] for name in names if name.partition(".")[0] == "countmix"]
    return {name if name in MODULES else name.rpartition(".")[0] for name in ours}


def layer(module):
    above = [name for name in set().union(*LAYERS) if f"{module}.".startswith(f"{name}.")]
    return max(above, key=len, default=module)


def test_every_folder_has_a_layer():
    assert set(map(layer, MODULES)) == set().union(*LAYERS)


def test_no_two_modules_share_a_file_name():
    names = Counter(path.name for path in MODULES.values() if path.name != "__init__.py")
    assert [name for name, count in names.items() if count > 1] == []


def test_no_import_goes_against_the_layers():
    below = {name: {name}.union(*LAYERS[:i]) for i, names in enumerate(LAYERS) for name in names}
    wrong = [(a, b) for a in MODULES for b in imports(a) if layer(b) not in below[layer(a)]]
    assert wrong == []


def test_modules_import_each_other_in_no_cycle():
    order = TopologicalSorter({module: imports(module) for module in MODULES}).static_order()
    assert set(order) == set(MODULES)


def test_the_core_includes_only_earlier_folders_and_keeps_python_in_its_bindings():
    assert {path.parent.name for path in CORE.glob("*/*pp")} == set(CORE_LAYERS)
    for path in CORE.glob("*/*pp"):
        folder, text = path.parent.name, path.read_text(encoding="utf-8")
        included = set(re.findall(r'#include "(\w+)/', text))
        assert included <= set(CORE_LAYERS[: CORE_LAYERS.index(folder) + 1]), path
        assert folder == "bindings" or "<pybind11" not in text, path
