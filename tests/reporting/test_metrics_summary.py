import pytest

from longfold.reporting.metrics_summary import format_comparison


@pytest.mark.parametrize(
    ("lower_bound", "expected"),
    [(0.0003, "+0.03 to +2.5"), (-0.0003, "-0.03 to +2.5"), (0.004, "+0.4 to +2.5")],
)
def test_format_comparison_does_not_round_a_bound_to_zero(lower_bound, expected):
    comparison = {"metric": "accuracy", "old": 0.8, "new": 0.813, "difference": 0.013}
    comparison["difference_interval"] = lower_bound, 0.025
    assert format_comparison(comparison)["interval"] == expected
