"""The Sphinx configuration of the site that `make docs` builds."""

import sys
from pathlib import Path

import nnci

sys.path.insert(0, str(Path(__file__).parent / "_site"))

project = "nnci"
release = nnci.__version__

extensions = [
    "myst_parser",
    "numpydoc",
    "sphinx.ext.autodoc",
    "sphinx.ext.autosummary",
    # The extensions in _site.
    "generated_pages",
    "mathml",
    "navigation",
]
exclude_patterns = ["_site"]
default_role = "py:obj"
highlight_language = "none"
smartquotes = False  # It would turn the hyphens of --option into a dash.

# These settings parse the pages as GitHub does, so "$4,000 or $5,000" is not a formula.
myst_enable_extensions = ["deflist", "dollarmath"]
myst_dmath_allow_digits = False
myst_dmath_allow_space = False
myst_dmath_allow_labels = False
myst_fence_as_directive = ["math"]
myst_heading_anchors = 4

autodoc_member_order = "groupwise"
autodoc_typehints = "none"  # The docstrings state the types.
autosummary_generate = False
numpydoc_show_class_members = False
toc_object_entries_show_parents = "hide"

html_theme = "furo"
html_title = f"nnci {release}"
html_math_renderer = "mathml"
html_static_path = ["_site/static"]
html_css_files = ["site.css"]
html_use_index = False
html_domain_indices = False
html_copy_source = False
html_show_copyright = False
