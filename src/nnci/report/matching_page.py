"""The HTML page of a matched design, which shares the main report's style sheet and macros."""

import jinja2

from nnci import __version__
from nnci.inference.covariate_balance import BALANCE_LIMIT
from nnci.report import plots
from nnci.report.formatting import format_count
from nnci.report.matching_wording import MatchFormatter
from nnci.report.privacy import SMALL_COUNT


def render_page(formatter: MatchFormatter) -> str:
    """Return the HTML page of `formatter.analysis`."""
    loader = jinja2.PackageLoader("nnci.report", ".")
    environment = jinja2.Environment(
        loader=loader, autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True
    )
    environment.globals.update(
        balance_limit=BALANCE_LIMIT, small_count=SMALL_COUNT, plots=plots, format_count=format_count
    )
    return environment.get_template("matching.html").render(
        analysis=formatter.analysis, formatter=formatter, version=__version__
    )
