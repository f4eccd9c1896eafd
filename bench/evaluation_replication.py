"""Refresh the tables and figures of docs/replication.md from finished or partial runs.

    python bench/evaluation_replication.py PAPER_RUN SWEEP_RUN

The paper's own figures are read from ``ranks/paper_tables.csv`` under ``NNCI_DATA_HOME``. Every
count and finding is between the page's markers, and only that text is replaced.
"""

import sys
from collections import defaultdict
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import stats

from nnci.datasets import data_home
from nnci.evaluation import compare, error_table, read_results, summarize
from nnci.evaluation.export import to_markdown
from nnci.evaluation.paper import FAMILIES, REALIZATIONS
from nnci.evaluation.summary import TITLES

DOCS = Path(__file__).parents[1] / "docs"
ALPHA = 0.05
VERDICTS = (
    "**The paper's gain replicates under both tests**",
    "**The paper's gain replicates under one test only**",
    "**The paper's gain does not replicate; we find no difference**",
    "**The paper's gain does not replicate; the baseline wins under at least one test**",
    "**No difference, in the paper or here**",
    "**No difference in the paper, and a gain here under one test**",
    "**No difference in the paper, and a gain here under both tests**",
    "**No difference in the paper, and the baseline wins here under at least one test**",
)


def classify_result(p_values, baseline):
    """Classify the effect of neighbour inputs from one family's `p_values`, sorted by rank."""
    if p_values.index[0] != baseline:
        return "NN better" if p_values[baseline] <= ALPHA else "no difference"
    worse_count = (p_values.iloc[1:] <= ALPHA).sum()
    return f"baseline beats {worse_count} of 3" if worse_count else "no difference"


def format_result(p_values, baseline):
    """Format the result with the baseline's p-value, or the minimum if the baseline ranks first."""
    p = p_values.min() if p_values.index[0] == baseline else p_values[baseline]
    return f"{classify_result(p_values, baseline)} ({'<0.001' if p < 0.001 else f'{p:.3f}'})"


def name_best_model(mean_ranks, baseline):
    first = mean_ranks.index[mean_ranks == mean_ranks.min()]
    if baseline in first:
        return "baseline"
    return "any metric" if len(first) == 3 else first[0].split()[-1].strip("()").capitalize()


def build_comparison_sections(results, suffix=""):
    published = pd.read_csv(data_home() / "ranks/paper_tables.csv", index_col="model")
    rows, verdicts = [], defaultdict(list)
    blocks = published.groupby(["table", "dataset", "metric", "family"], sort=False)
    for (number, dataset, measure, family), block in blocks:
        errors = error_table(results[results["dataset"] == dataset], measure + suffix)
        errors = errors[FAMILIES[family]]
        finner, permutation = (compare(errors, method=m).table for m in ("paper", "permutation"))
        p_values = block["finner_p"], finner["p_adjusted"], permutation["p_adjusted"]
        table = f"{TITLES[dataset]} {TITLES[measure]}"
        verdicts[select_verdict(*(classify_result(p, family) for p in p_values))].append(
            (table, family)
        )
        rows.append(
            {
                "table": f"{number}. {table}",
                "family": family,
                "paper's first": name_best_model(block["mean_aligned_rank"], family),
                "paper's finding": format_result(p_values[0], family),
                "our first": name_best_model(finner["mean_rank"], family),
                "ours, Finner": format_result(p_values[1], family),
                "ours, permutation": format_result(p_values[2], family),
            }
        )
    tally = "".join(
        f"- {text}: {format_cases(verdicts[text])}.\n" for text in VERDICTS if verdicts[text]
    )
    return {"comparisons": to_markdown(pd.DataFrame(rows)), "tally": tally}


def select_verdict(paper_result, *our_results):
    """Return the entry of `VERDICTS` for the paper's result and ours under each test."""
    gains = our_results.count("NN better")
    baseline_wins = any(item.startswith("baseline") for item in our_results)
    if paper_result == "NN better":
        return VERDICTS[3 if baseline_wins else 2 - gains]
    return VERDICTS[7 if baseline_wins else 4 + gains]


def format_cases(cases):
    families = defaultdict(list)
    for table, family in cases:
        families[table].append(family)
    names = "; ".join(f"{table} ({', '.join(item)})" for table, item in families.items())
    return f"{len(cases)} of 18. {names}"


def build_extent_section(results):
    rows = [
        {
            "data": TITLES[dataset],
            "problems here, with all 12 models": len(errors),
            "in the paper": {"ihdp": 1_000, "synthetic": 100, "acic2018": 12}[dataset],
            "failed fits": int(errors.isna().sum().sum()),
        }
        for dataset, errors in build_error_tables(results, "pehe").items()
    ]
    return f"{to_markdown(pd.DataFrame(rows))}\nVersions: {results['versions'].iloc[0]}.\n"


def build_error_tables(results, measure):
    return {
        name: error_table(results[results["dataset"] == name], measure) for name in REALIZATIONS
    }


def build_means_section(results):
    columns = {
        f"{TITLES[dataset]}, {TITLES[measure]}": errors.mean().map("{:#.3g}".format).str.rstrip(".")
        for measure in ("root_pehe", "ate_error")
        for dataset, errors in build_error_tables(results, measure).items()
    }
    return to_markdown(pd.DataFrame(columns).reset_index())


def build_sweep_section(results, swept):
    ihdp = results[results["dataset"] == "ihdp"]
    reference = ihdp[ihdp["model"] == "NN-Dragonnet (euclidean)"]
    baseline = ihdp[(ihdp["model"] == "Dragonnet") & ihdp["realization"].isin(swept["realization"])]
    rows, groups = [], {"Better than k = 11 with all rows": [], "Worse": []}
    for model, fits in pd.concat([swept, baseline]).groupby("model", sort=False):
        errors = error_table(pd.concat([reference, fits]), "root_pehe")
        # Errors are heavy-tailed over realizations, so summarize them by a geometric mean ratio.
        log_ratios = np.log(errors[model] / errors.iloc[:, 0])
        low, high = np.exp(
            stats.t.interval(0.95, log_ratios.count() - 1, log_ratios.mean(), log_ratios.sem())
        )
        for group, is_member in zip(groups.values(), (high < 1, low > 1), strict=True):
            group += [model] * bool(is_member)
        rows.append(
            {
                "model": model,
                "realizations": len(errors),
                "failed fits": int(errors[model].isna().sum()),
                "ratio": f"{np.exp(log_ratios.mean()):.3f}",
                "95% interval": f"{low:.3f} to {high:.3f}",
            }
        )
    lines = "".join(
        f"- {group}: {', '.join(models) or 'none'}.\n" for group, models in groups.items()
    )
    intro = "Going by the intervals, which are not adjusted for their number:"
    return f"{to_markdown(pd.DataFrame(rows))}\n{intro}\n\n{lines}"


def main(paper_run, sweep_run):
    results = read_results(paper_run)
    sections = {
        "extent": build_extent_section(results),
        "means": build_means_section(results),
        **build_comparison_sections(results),
    }
    sections["realized"] = build_comparison_sections(results, "_realized")["tally"]
    sections["sweeps"] = build_sweep_section(results, read_results(sweep_run))
    page = (DOCS / "replication.md").read_text(encoding="utf-8")
    for name, text in sections.items():
        before, rest = page.split(f"<!-- {name} -->")
        page = f"{before}<!-- {name} -->\n\n{text}\n{rest[rest.index('<!-- end -->') :]}"
    (DOCS / "replication.md").write_text(page, encoding="utf-8")
    for name, content in summarize(results).files.items():
        if name.startswith("figure") and name.endswith(".png"):
            (DOCS / "figures" / name).write_bytes(content)


if __name__ == "__main__":
    main(*sys.argv[1:])
