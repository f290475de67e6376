"""Sphinx settings."""

import sklearn_pnmcca

project = "sklearn-pnmcca"
release = sklearn_pnmcca.__version__
extensions = ["sphinx.ext.autosummary", "numpydoc", "sphinx_gallery.gen_gallery"]
exclude_patterns = ["_build"]
html_theme = "furo"
html_show_copyright = False
default_role = "literal"

autodoc_default_options = {
    "members": True,
    "inherited-members": "BaseEstimator",
    # Their docstrings are scikit-learn's, and link into its manual.
    "exclude-members": "set_output,get_metadata_routing,set_inverse_transform_request",
}
autodoc_typehints = "none"
numpydoc_show_class_members = False
sphinx_gallery_conf = {
    "examples_dirs": "../examples",
    "gallery_dirs": "gallery",
    "ignore_pattern": r"demo\.py",
    "abort_on_example_error": True,
    "download_all_examples": False,
    "write_computation_times": False,
}


def _skip_routing_methods(app, what, name, member, skip, options):
    """Their generated docstrings link into scikit-learn's own manual."""
    return True if name.endswith("_request") else None


def _unlink_metrics(app, env, node, text):
    """The inherited `score` methods link to these sections of scikit-learn's manual."""
    return text if node["reftarget"] in ("accuracy_score", "r2_score") else None


def setup(app):
    app.connect("missing-reference", _unlink_metrics)
    app.connect("autodoc-skip-member", _skip_routing_methods)
