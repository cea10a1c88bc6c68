"""Sphinx's configuration. `make docs` builds these pages into docs/_build."""

import widemargin

project = "widemargin"
release = widemargin.__version__

extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.autosummary", "numpydoc"]
exclude_patterns = ["_build", "_templates"]
templates_path = ["_templates"]
suppress_warnings = [
    "ref.ref",  # The docstrings that come from scikit-learn refer to its own user guide
    "ref.term",  # and glossary.
]

# Headings get GitHub's anchors, so that one link works both here and in plain Markdown.
myst_heading_anchors = 4
smartquotes = False  # It would turn the "--" of an option into a dash.
highlight_language = "none"

# The API reference has a page for each name in the `__all__` of the modules in api.md.
autosummary_ignore_module_all = False
autosummary_imported_members = True
# On some systems, the page of `Shapley` would otherwise be the same file as that of `shapley`.
autosummary_filename_map = {
    f"widemargin.explain.{name}": f"widemargin.explain.{name}-class"
    for name in ("Importance", "Influence", "Shapley")
}
autodoc_typehints = "none"  # The docstrings give the types, with their shapes.
autodoc_member_order = "groupwise"
default_role = "py:obj"
numpydoc_show_class_members = False  # The class template lists them.

html_theme = "furo"
html_title = f"widemargin {release}"
html_show_copyright = False
html_copy_source = False

# The layers call these methods on one another, and users have no need of them.
INTERNAL_METHODS = """
    as_data as_written assess encode explainer fit_encoder fit_profile get_metadata_routing
    intervals known_targets labelled measure monitor notation onnx_converter onnx_parser
    onnx_shape_calculator predict_labelled prepare read rule to_labels typed unwrapped with_scores
"""


def skip_internal_methods(app, what, name, member, skip, options):
    """Leave out those methods, and scikit-learn's for routing metadata."""
    return True if name in INTERNAL_METHODS.split() or name.endswith("_request") else None


def setup(app):
    app.connect("autodoc-skip-member", skip_internal_methods)
