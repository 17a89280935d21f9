"""Comparison of recipes over several seeds, with a result file for each finished run."""

import json
import time
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from statistics import mean, stdev
from typing import Any, Self

import numpy as np
from xxhash import xxh3_64_hexdigest

from longfold.api.train import train
from longfold.engines import recipes
from longfold.engines.recipe_types import Recipe
from longfold.errors import InputError, format_values
from longfold.model.evaluation import LENGTH_BINS
from longfold.stats.deduplication.groups import find_duplicate_ids
from longfold.system.atomic import atomic_write
from longfold.system.progress import log
from longfold.tasks.examples import RawExamples
from longfold.tasks.inference import infer_task
from longfold.tasks.splits import compute_group_ids, select_held_out
from longfold.text.columns import compute_fingerprints
from longfold.text.tokenizer import count_tokens

_METRIC_KEYS = ("accuracy", "macro_f1", "micro_f1", "calibration_error")
_LENGTH_KEYS = ("accuracy", "micro_f1")
_SHORT_TEXT_LENGTH_BINS = tuple(range(0, 1001, 100))
_WARM_UP_SETTINGS = {"steps": 1, "tuning": "frozen"}

type RunResult = dict[str, Any]


@dataclass(frozen=True, slots=True)
class ComparisonEntry:
    title: str
    recipe: Recipe

    @classmethod
    def from_string(cls, title: str, shared_settings: Mapping[str, Any], paper: bool) -> Self:
        """Parse `NAME[:paper][:KEY=VALUE]...`, and apply the `shared_settings` that NAME has."""
        name, *parts = title.strip().split(":")
        default_settings = recipes.get_recipe(name).settings()
        settings = {key: value for key, value in shared_settings.items() if key in default_settings}
        overrides = dict(part.partition("=")[::2] for part in parts if part != "paper")
        recipe = recipes.get_recipe(name, settings | overrides, paper or "paper" in parts)
        return cls(title.strip(), recipes.select_recipe(recipe, overrides, False, None))


def parse_entries(titles: str, settings: Mapping[str, Any], paper: bool) -> list[ComparisonEntry]:
    """Parse comma-separated entries. Each of `settings` must apply to at least one."""
    entries = [ComparisonEntry.from_string(title, settings, paper) for title in titles.split(",")]
    if len({entry.title for entry in entries}) < len(entries):
        raise InputError("A recipe is listed twice. Give one settings, as in hcnn:filters=64.")
    known_keys = {key for entry in entries for key in entry.recipe.settings()}
    if unused_keys := [key for key in settings if key not in known_keys]:
        raise InputError(f"None of these recipes has the setting {format_values(unused_keys)}.")
    return entries


@dataclass(frozen=True, slots=True)
class TrainTestSplit:
    train: RawExamples
    test: RawExamples

    @classmethod
    def from_examples(cls, examples: RawExamples) -> Self:
        """Hold out a fifth of `examples`: with `split_by`, the latest."""
        duplicate_ids = find_duplicate_ids(examples.texts)
        if examples.split_by is not None:
            is_test = examples.get_latest_mask(duplicate_ids, 5)
        else:
            y_true = infer_task(examples.labels).encode_labels(examples.labels).matrix
            is_test = select_held_out(y_true, compute_group_ids(duplicate_ids, examples.group), 5)
        if not is_test.any():
            raise InputError("Each class has only one text or group. Give others with --test.")
        return cls(examples.select_rows(~is_test), examples.select_rows(is_test))

    def compute_digest(self) -> str:
        """The version is included, since another one gives other results."""
        parts = [
            (compute_fingerprints(part.texts).tolist(), part.labels, part.group, part.split_by)
            for part in (self.train, self.test)
        ]
        return xxh3_64_hexdigest(json.dumps([version("longfold"), parts], default=str).encode())


def _warm_up(recipe: Recipe) -> None:
    """Trigger imports and compilation, which would otherwise count against the first entry."""
    settings = {key: value for key, value in _WARM_UP_SETTINGS.items() if key in recipe.settings()}
    texts = [f"some words {number}" for number in range(4)]
    train(texts, [0, 1] * 2, recipe.with_settings(settings)).predict(texts)


def _run_entry(
    entry: ComparisonEntry, split: TrainTestSplit, seed: int, train_options: Mapping[str, Any]
) -> RunResult:
    is_short = np.median(count_tokens(split.test.texts)) < _SHORT_TEXT_LENGTH_BINS[-1]
    length_bins = _SHORT_TEXT_LENGTH_BINS if is_short else LENGTH_BINS
    options = {"group": split.train.group, "split_by": split.train.split_by, **train_options}
    train_start = time.perf_counter()
    model = train(split.train.texts, split.train.labels, entry.recipe, seed=seed, **options)
    test_start = time.perf_counter()
    metrics = model.evaluate(split.test.texts, split.test.labels, length_bins=length_bins)
    return {
        "seed": seed,
        "train_seconds": test_start - train_start,
        "test_seconds": time.perf_counter() - test_start,
        **{key: metrics[key] for key in (*_METRIC_KEYS, "by_length")},
    }


def _load_result(path: Path) -> Any:
    """Return None if the file is missing or damaged."""
    with suppress(FileNotFoundError, ValueError):
        return json.loads(path.read_bytes())


def run_comparison(
    entries: Sequence[ComparisonEntry],
    split: TrainTestSplit,
    seed_count: int,
    directory: Path,
    train_options: Mapping[str, Any],
) -> list[dict[str, Any]]:
    """Return a row for each entry. Runs in `directory` with equal data and settings are reused."""
    results: dict[ComparisonEntry, list[RunResult]] = {entry: [] for entry in entries}
    data_digest = split.compute_digest()
    warm_engines = set()
    for seed in range(seed_count):
        for entry in entries:
            recipe = entry.recipe
            key = json.dumps([data_digest, recipe.settings(), seed, train_options], sort_keys=True)
            path = directory / f"{recipe.name}-{xxh3_64_hexdigest(key.encode())}.json"
            if (result := _load_result(path)) is None:
                if recipe.engine not in warm_engines:
                    _warm_up(recipe)
                    warm_engines.add(recipe.engine)
                with atomic_write(path) as temporary_path:
                    result = _run_entry(entry, split, seed, train_options)
                    temporary_path.write_text(json.dumps(result))
            results[entry].append(result)
            f1 = result["micro_f1"]
            seconds = result["train_seconds"]
            log.info(f"{entry.title}, seed {seed}: micro F1 {f1:.1%} in {seconds:.1f} s")
    return _summarize_runs(results)


def _compute_mean_and_std(values: Sequence[float]) -> dict[str, float | None]:
    return {"mean": mean(values), "std": stdev(values) if len(values) > 1 else None}


def _find_flat_twin(entry: ComparisonEntry, entries: Iterable[ComparisonEntry]) -> str | None:
    """Return the title of an entry that applies this one's word reducer to whole texts."""
    settings = entry.recipe.settings()
    if settings.get("flat") is False:
        twin_settings = {"flat": True, "word_reducer": settings["word_reducer"]}
        for other in entries:
            if twin_settings.items() <= other.recipe.settings().items():
                return other.title
    return None


def _summarize_runs(results: Mapping[ComparisonEntry, list[RunResult]]) -> list[dict[str, Any]]:
    """Return a JSON-serializable row for each entry. `relative_time` is relative to the first."""
    rows: list[dict[str, Any]] = []
    for entry, runs in results.items():
        row: dict[str, Any] = {"recipe": entry.title, "flat_twin": _find_flat_twin(entry, results)}
        for key in (*_METRIC_KEYS, "train_seconds", "test_seconds"):
            row[key] = _compute_mean_and_std([run[key] for run in runs])
        rows.append(row)
        row["relative_time"] = row["train_seconds"]["mean"] / rows[0]["train_seconds"]["mean"]
        row["by_length"] = [
            bins[0] | {key: _compute_mean_and_std([b[key] for b in bins]) for key in _LENGTH_KEYS}
            for bins in zip(*(run["by_length"] for run in runs), strict=True)
        ]
        row |= {"settings": entry.recipe.settings(), "runs": runs}
    return rows
