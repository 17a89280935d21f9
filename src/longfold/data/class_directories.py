"""Choose the directory level that gives a document's class, alike for directories and patterns."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from longfold.data.formats.directories import walk_directory
from longfold.errors import InputError, format_values
from longfold.system.progress import log

_SPLITS = {"train", "training", "test", "testing", "dev", "val", "valid", "validation", "eval"}


@dataclass(frozen=True, slots=True)
class _Listing:
    directory: Path
    file_names: list[str]
    levels: tuple[str, ...]  # the directory names from the class level down to `directory`


def _iter_listings(paths: Sequence[Path]) -> Iterator[_Listing]:
    """The class is each of several directories in `paths`, or else the first level that differs."""
    roots = {path: path if path.is_dir() else path.parent for path in paths}
    # Unlike `resolve`, `abspath` keeps the names of links.
    parts = {root: Path(os.path.abspath(root)).parts for root in {*roots.values()}}  # noqa: PTH100
    common_depth = len(os.path.commonprefix(list(parts.values())))  # noqa: RUF071
    has_directories = any(path == root for path, root in roots.items())
    for path, root in roots.items():
        levels = parts[root][common_depth:][-1 if has_directories else 0 :]
        if path != root:
            yield _Listing(root, [path.name], levels)
            continue
        for directory, file_names in walk_directory(root):
            yield _Listing(directory, file_names, levels + directory.relative_to(root).parts)


def map_files_to_classes(paths: Sequence[Path]) -> dict[Path, str]:
    """Map each file in or among `paths` to its class, or to an empty string."""
    return {
        listing.directory / name: listing.levels[0] if listing.levels else ""
        for listing in _iter_listings(paths)
        for name in listing.file_names
    }


def _has_recurring_second_level(listings: list[_Listing]) -> bool:
    """Return whether most files are in second-level directories whose names recur."""
    parents = defaultdict[str, set[str]](set)
    file_counts = Counter[str]()
    for listing in listings:
        if len(listing.levels) > 1:
            parents[listing.levels[1]].add(listing.levels[0])
            file_counts[listing.levels[1]] += len(listing.file_names)
    recurring = [file_counts[name] for name in parents if len(parents[name]) > 1]
    total = sum(len(listing.file_names) for listing in listings)
    return len(recurring) > 1 and 2 * sum(recurring) > total


def check_class_level(paths: Sequence[Path]) -> None:
    """For nested directories, log the level that is used, or raise if either could be the class."""
    listings = [item for item in _iter_listings(paths) if item.file_names and item.levels]
    if not (nested := [listing for listing in listings if len(listing.levels) > 1]):
        return
    first = sorted({listing.levels[0] for listing in listings})
    second = sorted({listing.levels[1] for listing in nested})
    root = nested[0].directory.parents[len(nested[0].levels) - 2].parent
    outer, inner = f"'{root / '*'}'", f"'{root / '*' / '*'}'"
    if all(name.lower() in _SPLITS for name in first):
        training = next((name for name in first if name.lower().startswith("train")), first[0])
        advice = f"Name one part, such as '{root / training}', or all with {inner}."
    elif sum(map(Path.is_dir, paths)) < 2 and _has_recurring_second_level(listings):
        advice = f"Name the classes: {outer} for the first level, or {inner} for the second."
    else:
        log.info(
            f"Taking the directories {format_values(first, 5)} as the classes, with all that is "
            "in them."
        )
        return
    raise InputError(
        f"There are two levels of directories: {format_values(first, 5)}, and within them "
        f"{format_values(second, 5)}. {advice}"
    )
