import pytest

from nnci.inference import Estimate
from nnci.inference.estimate import Estimates
from nnci.report import analyze


def make_estimates(label):
    estimates = {
        label: Estimate.from_std_error(-2, 0.5, 1000, 0.95),
        "b": Estimate.from_std_error(1234.5, 1000, 1000, 0.95),
    }
    return Estimates("arm", estimates)


def split_rows(table, separator):
    return [[cell.strip() for cell in line.split(separator)] for line in table.splitlines()]


def test_latex_has_booktabs_rules_and_formatted_numbers():
    latex = make_estimates("a").to_latex(decimals=1, headers={"estimate": "ATE, %"})
    assert split_rows(latex.replace(r" \\", ""), " & ") == [
        [r"\begin{tabular}{lrrrrr}"],
        [r"\toprule"],
        ["Arm", r"ATE, \%", "SE", "CI lower", "CI upper", "p"],
        [r"\midrule"],
        ["a", "$-$2.0", "0.5", "$-$3.0", "$-$1.0", r"\ensuremath{<}0.001"],
        ["b", "1,234.5", "1,000.0", "$-$727.8", "3,196.8", "0.217"],
        [r"\bottomrule"],
        [r"\end{tabular}"],
    ]


@pytest.mark.parametrize(
    ("label", "latex", "markdown"),
    [
        ("5% & $1_a", r"5\% \& \$1\_a", r"5% \& \$1\_a"),
        ("[x]|*", r"{[}x{]}\textbar{}{*}", r"\[x\]\|\*"),
        ("\\hline\n<b>", r"\textbackslash{}hline \ensuremath{<}b\ensuremath{>}", r"\\hline \<b\>"),
    ],
)
def test_labels_are_escaped(label, latex, markdown):
    estimates = make_estimates(label)
    assert split_rows(estimates.to_latex(), " & ")[4][0] == latex
    assert split_rows(estimates.to_markdown(), " | ")[2][0] == f"| {markdown}"


def test_analysis_and_baseline_export_one_line_per_record(model):
    analysis = analyze(model)
    rows = split_rows(analysis.to_markdown(decimals=2), "|")
    assert len(rows) == 6 and rows[2][1:4] == ["True", "all", f"{analysis.ate.value:.2f}"]
    header, _, first, *_ = split_rows(analysis.baseline.to_markdown(), "|")
    assert first[header.index("n True")] == str(analysis.sample.n_treated)
