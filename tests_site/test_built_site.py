"""Checks of the site in build/site, which `make docs` runs after building it."""

import json
import re
from pathlib import Path

import pytest

import nnci

SITE = Path(__file__).parents[1] / "build/site"

EXPECTED_SEARCH_RESULTS = {
    "propensity score": "inference.html#which-number-to-report",
    "confidence interval": "inference.html#which-number-to-report",
    "ATE": "inference.html#which-number-to-report",
    "ATT": "inference.html#which-number-to-report",
    "CATE": "rows.html",
    "AIPW": "inference.html#which-number-to-report",
    "positivity": "inference.html#the-overlap-rule",
    "fixed effects": "studies.html#fixed-effects",
    "cluster-robust": "inference.html#weights-clusters-and-small-samples",
    "missing at random": "studies.html#missing-outcomes",
    "uplift": "mailing.html",
}


def read_page(name):
    return (SITE / name).read_text("utf-8")


@pytest.fixture(scope="module")
def search_index():
    return json.loads(read_page("searchindex.js").removeprefix("Search.setIndex(").rstrip(")"))


@pytest.mark.parametrize(("term", "expected"), EXPECTED_SEARCH_RESULTS.items())
def test_search_index_leads_each_term_to_its_section(search_index, term, expected):
    """Sphinx ranks an index entry that equals the query above any title, object or text match."""
    [(page_index, anchor, _)] = search_index["indexentries"][term.lower()]
    page = f"{search_index['docnames'][page_index]}.html"
    assert expected in (page, f"{page}#{anchor}")
    assert term.lower() in " ".join(read_page(page).lower().split())


@pytest.mark.parametrize(
    "subpackage", [name for name in nnci.__all__ if isinstance(getattr(nnci, name), type(nnci))]
)
def test_reference_lists_every_public_name(subpackage):
    page = read_page(f"generated/nnci.{subpackage}.html")
    names = [name for name in dir(getattr(nnci, subpackage)) if not name.startswith("_")]
    assert [name for name in names if not re.search(rf'#nnci[\w.]*\.{name}"', page)] == []


def test_reference_has_the_docstring_sections_that_are_added_at_import():
    page = read_page("generated/nnci.html")
    assert 'id="nnci.NNDragonnet.ate"' in page
    assert "<strong>n_folds</strong>" in page
    assert "$level" not in page


def test_command_line_reference_lists_options():
    assert "--treatment" in read_page("cli-reference.html")


def test_formulas_are_rendered_and_prices_are_not():
    formulas = re.findall(r"<math.*?</math>", read_page("method.html"), re.DOTALL)
    assert any('display="block"' in formula for formula in formulas)
    # latex2mathml copies a command that it doesn't know, with its backslash.
    assert [formula for formula in formulas if "\\" in formula] == []
    assert "<math" not in read_page("mailing.html")


def test_pages_load_nothing_from_another_host():
    remote_resource = re.compile(r'<(?:script|img|link)\b[^>]*"(?:https?:)?//')
    assert [
        path.name for path in SITE.rglob("*.html") if remote_resource.search(read_page(path))
    ] == []
