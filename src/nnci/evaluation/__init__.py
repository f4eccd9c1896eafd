"""Error measures, performance profiles, rank tests and the benchmark runner."""

from typing import TYPE_CHECKING

from nnci._lazy import lazy_exports

if TYPE_CHECKING:
    from nnci.evaluation.benchmarks import BENCHMARKS as BENCHMARKS
    from nnci.evaluation.benchmarks import Benchmark as Benchmark
    from nnci.evaluation.features import cluster_neighbor_outcomes as cluster_neighbor_outcomes
    from nnci.evaluation.metrics import ate_error as ate_error
    from nnci.evaluation.metrics import pehe as pehe
    from nnci.evaluation.metrics import root_pehe as root_pehe
    from nnci.evaluation.models import sweep as sweep
    from nnci.evaluation.paper import run_paper as run_paper
    from nnci.evaluation.profiles import Profiles as Profiles
    from nnci.evaluation.profiles import performance_profiles as performance_profiles
    from nnci.evaluation.ranks import Comparison as Comparison
    from nnci.evaluation.ranks import compare as compare
    from nnci.evaluation.ranks import finner_test as finner_test
    from nnci.evaluation.results import error_table as error_table
    from nnci.evaluation.results import read_results as read_results
    from nnci.evaluation.runner import run_benchmark as run_benchmark
    from nnci.evaluation.summary import Summary as Summary
    from nnci.evaluation.summary import summarize as summarize

__all__, __getattr__, __dir__ = lazy_exports(
    __name__,
    {
        "benchmarks": ["BENCHMARKS", "Benchmark"],
        "features": ["cluster_neighbor_outcomes"],
        "metrics": ["ate_error", "pehe", "root_pehe"],
        "models": ["sweep"],
        "paper": ["run_paper"],
        "profiles": ["Profiles", "performance_profiles"],
        "ranks": ["Comparison", "compare", "finner_test"],
        "results": ["error_table", "read_results"],
        "runner": ["run_benchmark"],
        "summary": ["Summary", "summarize"],
    },
)
