"""Measure the coverage of the default estimator's 95% intervals on the designs in `designs.py`.

    python -m bench.ambiguity.interval_coverage [--shard 0/2] [--draws 50] [DESIGN ...]

Each fit's result is cached, so a rerun continues, and shards can run in parallel. A change to
nnci's source, to a design's data or to `measure_study` invalidates the cached results.
"""

import argparse
import inspect
import warnings

import numpy as np
import pandas as pd
from tabulate import tabulate

import nnci
from bench.accuracy.cache import hash_package_source, hash_text, load_or_compute, load_result
from bench.ambiguity.designs import DESIGNS, Study, draw_study
from nnci.exceptions import AmbiguousDataError, NNCIError, NNCIWarning

DRAW_COUNT = 50
DEFAULT_DECLARATIONS = {"duplicates": "keep", "na_values": []}


def measure_study(study: Study, seed: int) -> dict:
    """Fit with no declaration, and again with the true ones after an `AmbiguousDataError`.

    `coverage` is 0 or 1 for the ATE's interval, or the proportion of rows whose CATE interval
    covers if `study.true_cate` is given. Any other nnci error counts as a coverage of 0.
    """

    def fit_model(**declarations):
        model = nnci.NNDragonnet(random_state=seed, **declarations)
        with warnings.catch_warnings(action="ignore", category=NNCIWarning):
            return model.fit(study.X, study.y, treatment=study.treatment, **study.fit_arguments)

    result = {"coverage": 0.0, "needed_declaration": False}
    try:
        try:
            model = fit_model()
        except AmbiguousDataError:
            result["needed_declaration"] = True
            model = fit_model(**DEFAULT_DECLARATIONS | study.declarations)
        ate = model.ate()
    except NNCIError as error:
        return result | {"exception": repr(error)}
    low, high = ate.interval
    result |= {"error": ate.value - study.true_ate, "std_error": ate.std_error}
    if study.true_cate is None:
        return result | {"coverage": float(low <= study.true_ate <= high)}
    cate_low, cate_high = model.effect_interval(study.X)
    is_covered = (cate_low <= study.true_cate) & (study.true_cate <= cate_high)
    return result | {
        "coverage": float(is_covered.mean()),
        "affected_row_coverage": float(is_covered[study.true_cate != 0].mean()),
        "mean_cate_in_ate_interval": float(low <= model.effect().mean() <= high),
    }


def _build_cache_key(name: str, draw: int, study: Study) -> str:
    arguments = (study.y.tolist(), study.true_ate, study.fit_arguments, study.declarations)
    version = hash_text(study.X.to_csv() + repr(arguments) + inspect.getsource(measure_study))
    return f"ambiguity-{hash_package_source()}/{name}-{draw}-{version}"


def measure_draw(name: str, draw: int) -> dict:
    """Return the result of one draw of the design `name`, from the cache if it is there."""
    study = draw_study(name, draw)
    return load_or_compute(_build_cache_key(name, draw, study), lambda: measure_study(study, draw))


def load_cached_draws(name: str) -> list[dict]:
    keys = (_build_cache_key(name, draw, draw_study(name, draw)) for draw in range(DRAW_COUNT))
    return [result for key in keys if (result := load_result(key))]


def summarize_design(name: str, results: list[dict]) -> dict:
    """Return the table row of the design `name`. The last three columns describe the ATE."""
    optional = ["affected_row_coverage", "mean_cate_in_ate_interval", "error", "std_error"]
    draws = pd.DataFrame(results, columns=["coverage", "needed_declaration", *optional])

    def format_mean(column, specification):
        mean = draws[column].mean()
        return "" if np.isnan(mean) else format(mean, specification)

    return {
        "kind": DESIGNS[name][0],
        "design": name.replace("_", " "),
        "draws": len(draws),
        "coverage": format_mean("coverage", ".1%"),
        "declaration needed": format_mean("needed_declaration", ".0%"),
        "no estimate": sum("exception" in result for result in results),
        "coverage of affected rows": format_mean("affected_row_coverage", ".1%"),
        "mean CATE in ATE interval": format_mean("mean_cate_in_ate_interval", ".0%"),
        "bias": format_mean("error", "+.3g"),
        "SD": f"{draws.error.std():.3g}",
        "mean standard error": format_mean("std_error", ".3g"),
    }


def format_cached_results(names: list[str]) -> str:
    """Return a Markdown table of every shard's cached results, and their pooled coverage."""
    results = {name: draws for name in names if (draws := load_cached_draws(name))}
    if not results:
        return "No results are cached for this version of the source."
    rows = [summarize_design(name, draws) for name, draws in results.items()]
    coverages = [result["coverage"] for draws in results.values() for result in draws]
    table = tabulate(rows, "keys", "github", disable_numparse=True)
    return f"{table}\n\nPooled coverage of {len(coverages)} draws: {np.mean(coverages):.1%}\n"


def _parse_shard(text: str) -> slice:
    index, count = map(int, text.split("/"))
    if not 0 <= index < count:
        raise argparse.ArgumentTypeError(f"INDEX/COUNT needs 0 <= INDEX < COUNT; got {text}.")
    return slice(index, None, count)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("designs", nargs="*", choices=DESIGNS, help="all designs by default")
    parser.add_argument("--shard", type=_parse_shard, default="0/1", metavar="INDEX/COUNT")
    parser.add_argument("--draws", type=int, default=DRAW_COUNT, help="0 only prints the table")
    arguments = parser.parse_args()
    names = arguments.designs or list(DESIGNS)
    draws = range(DRAW_COUNT)[: arguments.draws][arguments.shard]
    for completed_count, draw in enumerate(draws, start=1):
        for name in names:
            print(name, draw, measure_draw(name, draw), flush=True)
        if completed_count % 5 == 0 and completed_count < len(draws):
            print(format_cached_results(names), flush=True)
    print(format_cached_results(names))


if __name__ == "__main__":
    main()
