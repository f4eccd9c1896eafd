"""Render formulas as MathML at build time, so that the site needs no script from another host."""

import re

from docutils import nodes
from latex2mathml.converter import convert


def normalize_latex(latex):
    """Avoid latex2mathml's full-height norm bars, and the missing space after its log."""
    return re.sub(r"\\[lr]Vert", r"\\|", latex).replace(r"\log ", r"\log\, ")


def visit_formula(translator, node):
    latex = normalize_latex(node.astext())
    if isinstance(node, nodes.math_block):
        mathml = convert(latex, display="block")
        translator.body.append(f'<div class="formula">{mathml}</div>')
    else:
        translator.body.append(convert(latex))
    raise nodes.SkipNode


def setup(app):
    app.add_html_math_renderer("mathml", (visit_formula, None), (visit_formula, None))
    return {"parallel_read_safe": True}
