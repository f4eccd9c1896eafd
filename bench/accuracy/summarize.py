"""Print the default estimator's accuracy or coverage on the first draws, without any peer.

    python -m bench.accuracy.summarize [--draws 1] NAME ...

A NAME is a design or data set in `panel.py`, a design in `studies.py`, or one of the groups
`development`, `holdout`, `panel` and `studies`. The draws are those of the full benchmarks, and
share their cache. Run this on two revisions to compare them.
"""

import argparse
import warnings

from tabulate import tabulate

from bench.accuracy import panel, studies
from bench.accuracy.results import DEFAULT_MODEL, measure_errors
from bench.accuracy.seeds import get_design_name
from bench.accuracy.study_results import measure_study_draws

STUDIES = {get_design_name(design): design for kind in studies.KINDS.values() for design in kind}
GROUPS = {
    "development": panel.DEVELOPMENT_DESIGNS,
    "holdout": panel.HOLDOUT_DESIGNS,
    "panel": panel.PANEL,
    "studies": STUDIES,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    choices = [*GROUPS, *panel.DESIGNS, *panel.DATASETS, *STUDIES]
    parser.add_argument("names", nargs="+", choices=choices, metavar="NAME")
    parser.add_argument("--draws", type=int, default=1)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", UserWarning)
    cate_rows, ate_rows = [], []
    for name in (name for argument in arguments.names for name in GROUPS.get(argument, [argument])):
        if name in STUDIES:
            draws = measure_study_draws(STUDIES[name], arguments.draws)
            ate_rows.append({"design": name, **draws.mean()})
        else:
            draws = measure_errors(DEFAULT_MODEL, name, arguments.draws)
            cate_rows.append({"design": name, **draws.mean()})
    for rows in filter(None, (cate_rows, ate_rows)):
        print(tabulate(rows, "keys", "github", floatfmt=".4g"), end="\n\n")


if __name__ == "__main__":
    main()
