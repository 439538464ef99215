import csv
import io

import pytest

from ams_mm.evaluation.comparison import Comparison

CONFIG_NAME = "=a_b|<i>"


def build_result(mean_ap, options=(), notes=()):
    data = dict(targets=dict(site=dict(notes=list(notes))))
    return dict(metrics={"mean/mAP": mean_ap}, per_split={"site": {}}, options=list(options), data=data)


@pytest.fixture
def comparison():
    scores = {("base", 0): 10, ("base", 1): 20, (CONFIG_NAME, 0): 12, (CONFIG_NAME, 1): 24}
    return Comparison({run: build_result(score) for run, score in scores.items()}, "base")


def test_differences_are_paired_by_seed(comparison):
    assert comparison.values[CONFIG_NAME] == {"mean mAP": [12, 24], "Δ mean mAP": [2, 4]}
    assert comparison.format_markdown().splitlines()[-1] == r"| =a_b\|\<i\> | 2 | 18.0 ± 8.5 | 3.0 ± 1.4 |"


def test_names_are_escaped_in_csv_and_latex(comparison):
    rows = list(csv.reader(io.StringIO(comparison.format_csv())))
    assert rows[2] == ["'=a_b|<i>", "2", "18.000", "8.485", "3.000", "1.414", ""]
    assert r"=a\_b\textbar{}\textless{}i\textgreater{} & 2 & 18.0 $\pm$ 8.5" in comparison.format_latex()


def test_every_format_carries_the_notes_of_the_scores():
    result = build_result(10, options=["flip averaging"], notes=["Trained on these images."])
    comparison = Comparison({("base", 0): result, ("base", 1): result})
    for table in (comparison.format_markdown(), comparison.format_latex(), comparison.format_csv()):
        assert table.count("flip averaging") == table.count("site: Trained on these images.") == 1
