"""The tables and the plot of `longfold compare`, from the rows of `run_comparison`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from longfold.errors import require_extra
from longfold.reporting.metrics_summary import format_length_range
from longfold.reporting.terminal import print_line, print_table
from longfold.system.atomic import atomic_write

_MARKERS = "osD^vP<>X*"


def _get_metric_title(rows: Sequence[dict[str, Any]]) -> str:
    """Return the name of `micro_f1`, which with one label per document equals accuracy."""
    return "Accuracy" if all(row["accuracy"] == row["micro_f1"] for row in rows) else "Micro F1"


def _format_mean_and_std(statistic: dict[str, Any], scale: int = 1) -> str:
    std = "" if statistic["std"] is None else f" ± {scale * statistic['std']:.1f}"
    return f"{scale * statistic['mean']:.1f}{std}"


def print_comparison_tables(rows: Sequence[dict[str, Any]]) -> None:
    metric_title = f"{_get_metric_title(rows)}, %"
    print_table(
        ["Recipe", metric_title, "Macro F1, %", "Training, s", "Relative", "Testing, s"],
        [
            [
                row["recipe"],
                _format_mean_and_std(row["micro_f1"], 100),
                _format_mean_and_std(row["macro_f1"], 100),
                _format_mean_and_std(row["train_seconds"]),
                f"{row['relative_time']:.2f}",
                _format_mean_and_std(row["test_seconds"]),
            ]
            for row in rows
        ],
    )
    print_line()
    print_table(
        ["Words", "Documents", *(row["recipe"] for row in rows)],
        [
            [format_length_range(bins[0]), f"{bins[0]['documents']:,}"]
            + [f"{each['micro_f1']['mean']:.1%}" for each in bins]
            for bins in zip(*(row["by_length"] for row in rows), strict=True)
        ],
    )


def _get_line_style(index: int, row: dict[str, Any]) -> dict[str, Any]:
    return {
        "label": row["recipe"].replace("$", r"\$"),
        "color": f"C{index % 10}",
        "marker": _MARKERS[(index + index // 10) % 10],
    }


def _get_scores_by_length(row: dict[str, Any]) -> Any:
    return np.array([100 * each["micro_f1"]["mean"] for each in row["by_length"]])


def _set_length_ticks(axes: Any, bins: Sequence[dict[str, Any]]) -> None:
    ticks = [f"{each['from_words']:,}+ ({each['documents']:,})" for each in bins]
    axes.set_xticks(range(len(bins)), ticks, rotation=45, ha="right", rotation_mode="anchor")
    axes.set_xlabel("Words (test documents)")


def plot_comparison(rows: Sequence[dict[str, Any]], path: Path) -> None:
    """Plot accuracy against training time and length. With flat twins, also plot the gains."""
    with require_extra("neural"):
        from matplotlib.figure import Figure
        from matplotlib.ticker import LogLocator

    rows_by_title = {row["recipe"]: row for row in rows}
    y_label = f"{_get_metric_title(rows)}, %"
    has_twins = any(row["flat_twin"] for row in rows)
    panel_count = 3 if has_twins else 2
    figure = Figure(figsize=(4.6 * panel_count, 4.8), layout="constrained")
    panels = figure.subplots(1, panel_count)
    for index, row in enumerate(rows):
        style = _get_line_style(index, row)
        accuracy = row["micro_f1"]
        seconds = row["train_seconds"]["mean"]
        panels[0].errorbar(seconds, 100 * accuracy["mean"], 100 * (accuracy["std"] or 0), **style)
        panels[1].plot(_get_scores_by_length(row), **style)
        if twin := rows_by_title.get(row["flat_twin"]):
            style["label"] += f" over {_get_line_style(0, twin)['label']}"
            panels[2].plot(_get_scores_by_length(row) - _get_scores_by_length(twin), **style)
    panels[0].set(xscale="log", xlabel="Training time, s", ylabel=y_label, title="Overall")
    panels[0].xaxis.set_major_locator(LogLocator(subs=(1, 3)))
    panels[0].xaxis.set_major_formatter("{x:g}")
    panels[0].xaxis.set_minor_formatter("")
    panels[1].set(ylabel=y_label, title="By length")
    if has_twins:
        panels[2].axhline(0, color="black", linewidth=0.8)
        panels[2].set(ylabel="Percentage points", title="Gain from hierarchy")
        panels[2].legend()
    for axes in panels[1:]:
        _set_length_ticks(axes, rows[0]["by_length"])
    for axes in panels:
        axes.grid(alpha=0.3)
    legend_columns = 8 if max(map(len, rows_by_title)) < 12 else 2
    figure.legend(handles=panels[1].get_lines(), loc="outside lower center", ncols=legend_columns)
    with atomic_write(path) as temporary_path:
        figure.savefig(temporary_path, format="png", dpi=100)
