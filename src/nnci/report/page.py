"""The HTML page.

The user's names and labels appear only as escaped text, never inside an image, so that they wrap,
can be searched, and display in any script for which the browser has a font.
"""

import base64
import io
from collections.abc import Callable
from functools import partial
from typing import Any

import jinja2
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter

from nnci import __version__
from nnci.inference import Estimate
from nnci.inference.covariate_balance import BALANCE_LIMIT
from nnci.report import formatting, plots, sample_text
from nnci.report.diagnostic_text import SECTION_TITLES, format_effective_size
from nnci.report.estimands import ESTIMANDS
from nnci.report.methods_text import describe_methods
from nnci.report.policy_text import NO_POLICY
from nnci.report.privacy import SMALL_COUNT
from nnci.report.results import Results
from nnci.report.study_text import StudyText

_DOTS_PER_INCH = 200


def render_page(results: Results) -> str:
    """Return the self-contained HTML page of ``results``."""
    study = StudyText(results)
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("nnci.report", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals.update(
        sample=results.sample,
        effect_unit=study.unit.strip() or f"the units of {results.sample.outcome}",
        balance_limit=BALANCE_LIMIT,
        small_count=SMALL_COUNT,
        section_titles=SECTION_TITLES,
        estimands=ESTIMANDS,
        plots=plots,
        render_data_uri=partial(_render_data_uri, study.scale),
        create_forest_scale=_create_forest_scale,
        format_count=formatting.format_count,
        format_percent=formatting.format_percent,
        format_cell=formatting.format_cell,
        format_baseline_cells=formatting.format_baseline_cells,
        format_effective_size=format_effective_size,
        capitalize_first=formatting.capitalize_first,
    )
    return environment.get_template("page.html").render(
        analysis=results,
        study=study,
        sample_size=sample_text.describe_sample_size(results.sample),
        follow_up=sample_text.describe_follow_up(results.sample),
        methods=describe_methods(results),
        no_policy=NO_POLICY,
        version=__version__,
    )


def _render_data_uri(
    scale: int, plot: Callable[[Any], Figure], data: Any, effect_axis: str | None
) -> str:
    """Plot ``data`` as a PNG, with the tick labels of ``effect_axis`` multiplied by ``scale``."""
    figure = plot(data)
    if effect_axis and scale != 1:
        axis = getattr(figure.axes[0], effect_axis)
        axis.set_major_formatter(FuncFormatter(lambda tick, _: f"{round(tick * scale, 9):zg}"))
        axis.set_label_text(f"{axis.get_label_text()} (points)")
    stream = io.BytesIO()
    figure.savefig(stream, format="png", dpi=_DOTS_PER_INCH, metadata={"Software": None})
    return f"data:image/png;base64,{base64.b64encode(stream.getvalue()).decode()}"


def _create_forest_scale(estimates: list[Estimate | None]) -> Callable[[float], float]:
    """Return the map from an effect to its offset in a forest plot, in percent of the width."""
    bounds = [0.0, *(bound for estimate in estimates if estimate for bound in estimate.interval)]
    low, span = min(bounds), max(bounds) - min(bounds) or 1
    return lambda value: round(3 + 94 * (value - low) / span, 2)
