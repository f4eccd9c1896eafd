"""Derive the sidebar from index.md, and the search's index entries from glossary.md.

Both pages are plain Markdown, so they also work without Sphinx.
"""

import re

from docutils import nodes
from sphinx import addnodes

LISTED_PAGE = re.compile(r"^- \[[^]]+\]\(([\w-]+)\.md\)", re.MULTILINE)
GLOSSARY_LINK = re.compile(r"^\| \[([^]]+)\]\(([\w-]+)\.md#?([^)]*)\)", re.MULTILINE)


def append_toctrees(app, document_name, source):
    """Add a sidebar group for each section of index.md, with the page that starts each item."""
    if document_name != app.config.root_doc:
        return
    toctrees = []
    for section in source[0].split("\n## ")[1:]:
        caption, entries = section.splitlines()[0], "\n".join(LISTED_PAGE.findall(section))
        toctrees.append(f"```{{toctree}}\n:hidden:\n:caption: {caption}\n\n{entries}\n```\n\n")
    # Before the first section, so that the pages don't become subsections of the last one.
    source[0] = source[0].replace("\n## ", f"\n{''.join(toctrees)}## ", 1)


def add_index_entries(app, doctree):
    """Index each glossary term at the section that it links to. The search ranks it first."""
    glossary = app.srcdir / "glossary.md"
    app.env.note_dependency(glossary)
    sections = list(doctree.findall(nodes.section))
    for terms, document_name, slug in GLOSSARY_LINK.findall(glossary.read_text("utf-8")):
        if document_name != app.env.docname:
            continue
        # MyST reports a slug that matches no section as a broken link.
        section = next((node for node in sections if node.get("slug") == slug), sections[0])
        entries = [("single", term, section["ids"][0], "main", None) for term in terms.split(", ")]
        section.insert(1, addnodes.index(entries=entries))


def setup(app):
    app.connect("source-read", append_toctrees)
    # Before the index domain collects the entries, at priority 850.
    app.connect("doctree-read", add_index_entries, priority=100)
    return {"parallel_read_safe": True}
