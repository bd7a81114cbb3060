import pytest

from benchmarks import chart, report

FAILED = {"error": "no nvcc"}


def rate(value):
    return {"value": value, "unit": "images/s"}


def make_row(ours, *peers, **target):
    named = {f"peer {index}": peer for index, peer in enumerate(peers)}
    no_target = dict.fromkeys(["min_ratio", "min_value", "max_value"])
    return {"title": "Photos", "ours": ours, "peers": named} | no_target | target


@pytest.mark.parametrize(
    ("row", "met"),
    [
        (make_row(rate(400), rate(100), rate(300), min_ratio=4), True),
        (make_row(rate(399), rate(100), rate(1), min_ratio=4), False),
        (make_row(rate(400), FAILED, rate(1), min_ratio=4), None),
        (make_row(rate(400), min_ratio=4), None),
        (make_row(rate(100), FAILED, min_value=100), True),
        (make_row(rate(99), rate(1), min_value=100), False),
        (make_row(FAILED, min_value=100), None),
        (make_row(rate(0.9), max_value=1), True),
        (make_row(rate(1.1), max_value=1), False),
        (make_row(FAILED, max_value=1), None),
    ],
)
def test_a_target_is_judged_only_on_the_figures_it_names(row, met):
    assert report.target_met(row) is met


def test_the_table_shows_ratios_misses_and_failures():
    table = report.format_table({"photos": make_row(rate(3000), rate(1000), FAILED, min_ratio=4)})
    assert [" ".join(line.split()) for line in table.splitlines()[1:]] == [
        "photos torch_rocal 3,000 images/s >= 4 x MISSED",
        "peer 0 1,000 images/s 3.00 x",
        "peer 1 FAILED no nvcc",
    ]


def test_the_table_shows_a_least_rate():
    assert report.format_table({"own": make_row(rate(12_000), min_value=10_000)}).endswith(">= 10,000 met")


def test_the_chart_has_a_bar_for_each_rate_that_has_a_comparison():
    rows = {"a": make_row(rate(3000), rate(1000), FAILED, rate(500)), "b": make_row(rate(1)) | {"title": "Alone"}}
    (axes,) = chart.draw(chart.comparisons({"rows": rows}), {"gpu": None, "cores": 2}).axes
    assert [bar.get_width() for bar in axes.patches] == [3000, 1000, 500]
