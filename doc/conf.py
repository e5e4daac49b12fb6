"""Sphinx settings. Build with ``sphinx-build -W doc doc/_build``."""

from fair_mapie import __version__

project = "fair_mapie"
release = __version__
copyright = "the fair_mapie developers"

extensions = ["myst_nb", "numpydoc", "sphinx.ext.autodoc", "sphinx.ext.autosummary"]
exclude_patterns = ["_build", "jupyter_execute", "**.ipynb_checkpoints"]
templates_path = ["_templates"]
default_role = "literal"

html_theme = "pydata_sphinx_theme"
html_title = "fair_mapie"
html_show_sourcelink = False
html_static_path = ["_static"]
html_css_files = ["tables.css"]
# The pages are short, and their code and tables need the width.
html_theme_options = {"secondary_sidebar_items": []}

autodoc_typehints = "none"
# `Audit` and `audit` would share a file where names ignore case.
autosummary_filename_map = {
    "fair_mapie.inspection.Audit": "fair_mapie.inspection.Audit-class"
}
numpydoc_show_class_members = False

myst_heading_anchors = 3
nb_execution_mode = "force"
nb_execution_raise_on_error = True
nb_merge_streams = True
nb_execution_timeout = 300
# The notebooks are shown as saved: two of them need data that isn't shipped.
nb_execution_excludepatterns = ["*.ipynb"]
