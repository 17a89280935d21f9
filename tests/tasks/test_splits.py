import json
import random

import corpora
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import longfold
from longfold.ragged import lengths_to_offsets, split_into_batches
from longfold.tasks.splits import assign_folds, compute_group_ids, select_latest
from longfold.text.ordering import compute_sort_keys


@given(st.lists(st.integers(0, 40), min_size=1), st.integers(0, 9))
def test_assign_folds_keeps_groups_and_stratifies(texts, seed):
    texts = np.array(texts, np.uint64)
    folds = assign_folds(np.eye(2, dtype=bool)[texts % 2], texts, 3, seed)
    assignments = set(zip(texts.tolist(), folds.tolist(), strict=True))
    assert len(assignments) == len(set(texts))
    for label in range(2):
        assert np.ptp(np.bincount([f for t, f in assignments if t % 2 == label], minlength=3)) <= 1


@given(st.lists(st.integers(0, 30), min_size=1), st.integers(1, 40))
def test_split_into_batches_covers_sequences_within_limit(lengths, max_items):
    batches = split_into_batches(lengths_to_offsets(lengths), max_items)
    assert [length for batch in batches for length in lengths[batch]] == lengths
    assert all(sum(lengths[batch]) <= max_items + max(lengths) for batch in batches)


def test_compute_group_ids_links_groups_and_duplicates():
    group_ids = compute_group_ids(np.array([1, 2, 2, 3, 4, 5]), ["a", "a", "b", "b", None, None])
    assert len(set(group_ids[:4])) == 1
    assert len(set(group_ids)) == 3


def test_select_latest_includes_ties_and_groups():
    timestamps, group_ids = np.array([1, 2, 3, 4, 5, 5.0]), np.array([0, 1, 2, 3, 4, 1])
    assert select_latest(timestamps, group_ids, 6).tolist() == [
        False,
        True,
        False,
        False,
        True,
        True,
    ]


@pytest.mark.parametrize(
    "cells",
    [
        ["9", "10"],
        ["9:05", "10:00"],
        ["2024-02", "2024-10-01"],
        ["2024-01-01T10:00+05:00", "2024-01-01 06:00"],
    ],
)
def test_compute_sort_keys_orders_by_value(cells):
    assert np.diff(compute_sort_keys(cells, "It"))[0] > 0


@pytest.mark.parametrize("cell", ["01/02/2024", "", None, "nan"])
def test_compute_sort_keys_with_ambiguous_date_raises(cell):
    with pytest.raises(longfold.InputError, match="year first"):
        compute_sort_keys([cell], "It")


@pytest.mark.parametrize("recipe", ["fast", "hft"])
def test_estimate_with_group_does_not_leak(recipe):
    """Each author has a signature and one label, and nothing carries over between authors."""
    rng = random.Random(0)
    authors, sides = [number % 200 for number in range(1600)], rng.choices([0, 1], k=200)
    texts = [corpora.make_sentence(rng, [f"author{author}"] * 3) for author in authors]
    labels = [sides[author] for author in authors]
    assert longfold.train(texts, labels, recipe).validation["accuracy"] > 0.85
    assert longfold.train(texts, labels, recipe, group=authors).validation["accuracy"] < 0.75


def test_estimate_with_split_by_uses_latest_documents(cli, write_csv):
    texts, labels = corpora.make_single_label_corpus(200, classes=2)
    years = [2025 if row % 5 == 0 else 2020 for row in range(200)]
    drifted = [labels[-1 - row] if year == 2025 else labels[row] for row, year in enumerate(years)]
    write_csv("data.csv", text=texts, kind=drifted, day=[f"{year}-03-01" for year in years])
    cli("train", "data.csv", "-o", "model", "--split-by", "day")
    validation = longfold.load("model").validation
    assert (validation["documents"], validation["trained_on"]) == (40, 200)
    assert validation["accuracy"] < 0.5
    write_csv(
        "data.csv", text=texts, label=drifted, day=[y * 1000 + n for n, y in enumerate(years)]
    )
    compared = cli("compare", "data.csv", "--recipes", "fast", "--split-by", "day", "--json")
    assert json.loads(compared.out)[0]["accuracy"]["mean"] < 0.5
