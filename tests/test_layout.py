"""The rules of docs/contributing.rst on what may import and touch what."""

import ast
import subprocess
import sys
from importlib.util import resolve_name
from pathlib import Path

import pytest

import sklearn_pnmcca

ROOT = Path(sklearn_pnmcca.__file__).parent
# Per package, its parts from the bottom up. Those in one string do not import each other.
LAYERS = {
    "": [
        "exceptions",
        "_utils",
        "_math",
        "_io",
        "_data",
        "_selection",
        "metrics datasets _curves",
        "_heads",
        "_migrations",
        "_base",
        "_pnmcca _gradkcca",
        "_supervised",
        "inspection",
        "plotting",
    ],
    "_math": [
        "linalg _cholesky descent",
        "cca gaussian interpolation kernel ridge",
        "sharing sparse",
        "subspace",
    ],
    "_io": [
        "containers rows",
        "table views",
        "lazy",
        "alignment categories",
        "numeric schema",
        "reading stacking",
        "frames",
    ],
    "_data": [
        "marginals pairs series splits",
        "batches clusters constants outliers",
        "covariates detector summary",
        "checks",
        "cleaning",
        "reader",
        "training_set",
    ],
    "_selection": ["comparison matching rank", "criterion held_out sharing", "diagnostics"],
    "_curves": [
        "callbacks curves",
        "reweighting spec",
        "network",
        "training",
        "spline",
        "relu",
        "fit",
    ],
    "_curves/spline": [
        "_cells _compiled penalty",
        "basis loss",
        "curves design knots moments solver",
        "dense matrix_free prior training",
        "problem",
        "cross_validation",
        "counting",
        "model_selection",
        "tuning",
        "fit",
    ],
    "_curves/relu": ["curves training", "layers modules", "fit"],
    "_heads": ["model regression", "components columns outcome"],
    "_heads/components": ["projection", "interactions", "fit"],
    "_heads/regression": [
        "cross_validation recalibration refinement scales",
        "column_model numbers residuals",
        "design",
        "conditional",
    ],
    "_heads/outcome": [
        "components probabilities signature targets",
        "absent_views covariates long_tables",
        "folds model",
        "contributions training",
        "classes",
        "fit",
    ],
    "_base": ["estimator", "cca refits"],
    "_pnmcca": ["model", "fit module", "estimator"],
    "_gradkcca": [
        "kernels",
        "domains",
        "ascent objective",
        "exchange preimage settings starts",
        "projection solver",
        "cross_validation",
        "model_selection",
        "estimator",
    ],
    "_supervised": ["base", "estimator"],
    "inspection": ["_access _permutation", "_resampling _tables", "_bootstrap _significance"],
    "plotting": [
        "_common",
        "_classes _distortion _loadings _residuals _significance _variance",
        "_embedding _scores _signature",
    ],
}
MODULES = sorted(path.relative_to(ROOT) for path in ROOT.rglob("*.py"))
MODULES.remove(Path("__init__.py"))


def nodes(module, kind):
    tree = ast.parse((ROOT / module).read_text(encoding="utf-8"))
    return [node for node in ast.walk(tree) if isinstance(node, kind)]


def imports_of(module):
    """The paths, from the package's root, of the modules that it imports, also inside functions."""
    package = ".".join(["root", *module.parts[:-1]])
    for node in nodes(module, ast.ImportFrom):
        if node.level:
            for name in [node.module] if node.module else [each.name for each in node.names]:
                yield resolve_name("." * node.level + name, package).split(".")[1:]


def test_imports_point_down_the_layers_in_every_package():
    """Two paths are compared where they part. A package that is not listed has no inner imports."""
    upward = []
    for module in (each for each in MODULES if each.stem != "__init__"):
        own = module.with_suffix("").parts
        for other in imports_of(module):
            depth = next(i for i, name in enumerate(own) if name != other[i])
            layers = LAYERS["/".join(own[:depth])]
            levels = {name: level for level, row in enumerate(layers) for name in row.split()}
            if levels[other[depth]] >= levels[own[depth]]:
                upward.append(f"{module} imports {'/'.join(other)}")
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
