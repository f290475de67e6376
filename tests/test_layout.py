"""The rules of docs/contributing.rst on what may import and touch what."""

import ast
import subprocess
import sys
from graphlib import TopologicalSorter
from importlib.util import resolve_name
from pathlib import Path

import pytest

import sklearn_pnmcca

ROOT = Path(sklearn_pnmcca.__file__).parent
LAYERS = [
    ["exceptions"],
    ["_utils"],
    ["_math"],
    ["_io"],
    ["_data"],
    ["_selection"],
    ["metrics", "datasets", "_model", "_curves"],
    ["_heads"],
    ["_migrations"],
    ["_inputs"],
    ["_base"],
    ["_pnmcca", "_gradkcca"],
    ["_supervised"],
    ["inspection"],
    ["plotting"],
]
LEVELS = {name: level for level, names in enumerate(LAYERS) for name in names}
MODULES = sorted(path.relative_to(ROOT) for path in ROOT.rglob("*.py"))
MODULES.remove(Path("__init__.py"))


def nodes(module, kind):
    tree = ast.parse((ROOT / module).read_text(encoding="utf-8"))
    return [node for node in ast.walk(tree) if isinstance(node, kind)]


def test_imports_point_down_the_layers():
    upward = []
    for module in MODULES:
        package, own = ".".join(["root", *module.parts[:-1]]), Path(module.parts[0]).stem
        for node in nodes(module, ast.ImportFrom):
            if node.level:
                name = "." * node.level + (node.module or node.names[0].name)
                other = resolve_name(name, package).split(".")[1]
                if other != own and LEVELS[other] >= LEVELS[own]:
                    upward.append(f"{module} imports {other}")
    assert not upward


@pytest.mark.parametrize("package", ["inspection", "plotting"])
def test_only_public_members_of_a_model_are_used(package):
    private = [
        f"{module}: {ast.unparse(node)}"
        for module in MODULES
        if module.parts[0] == package
        for node in nodes(module, ast.Attribute)
        if node.attr.startswith("_") and not node.attr.endswith("__")
        if ast.unparse(node.value) not in ("self", "cls")
    ]
    assert not private


@pytest.mark.slow
def test_gradkcca_fits_without_loading_torch():
    program = (
        "import sys, numpy, sklearn_pnmcca as package;"
        "package.GradKCCA().fit(*numpy.random.default_rng(0).random((2, 50, 2)));"
        "assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", program], check=True)


def test_no_modules_import_each_other():
    """Not even inside a function."""
    imports = {}
    for module in MODULES:
        package = ".".join(["root", *module.parts[:-1]])
        imports[f"{package}.{module.stem}"] = {
            resolve_name("." * node.level + (node.module or node.names[0].name), package)
            for node in nodes(module, ast.ImportFrom)
        }
    assert set(TopologicalSorter(imports).static_order()) > set(imports)  # a circle raises
