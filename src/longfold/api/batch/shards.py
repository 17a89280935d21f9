"""Resumable prediction into a directory, with a Parquet file for each shard of the input."""

import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict
from itertools import batched
from pathlib import Path

from xxhash import xxh3_64, xxh3_64_hexdigest

from longfold.api.batch.predictor import FilePredictor, RowCounts, Shard
from longfold.data.formats.input_file import strip_compression_suffix
from longfold.data.sources import list_source_files, open_table, select_table_files
from longfold.errors import InputError, format_values, require_extra
from longfold.system.atomic import PARTIAL_SUFFIX, atomic_write
from longfold.system.progress import log, track_progress

_MANIFEST_NAME = ".longfold-shards.json"
_DOCUMENTS_PER_SHARD = 500


def _hash_predictor(predictor: FilePredictor) -> str:
    """Return a digest of everything but the input that determines a shard's output."""
    options = [predictor.scores, predictor.top, predictor.only, predictor.keep_text]
    config = [options, asdict(predictor.read_options), predictor.model.to_config()]
    digest = xxh3_64(json.dumps(config).encode())
    for _, array in sorted(predictor.model.state_dict().items()):
        digest.update(array.tobytes())
    return digest.hexdigest()


def _hash_shard(shard: Shard) -> str:
    """Return a digest of the path, size and modification time of each of a shard's files."""
    stats = {
        path: path.stat()
        for path in ([shard] if isinstance(shard, Path) else shard)
        if path.exists()
    }
    versions = [(str(path), stat.st_size, stat.st_mtime_ns) for path, stat in stats.items()]
    return xxh3_64_hexdigest(json.dumps(versions).encode())


def _plan_shards(
    predictor: FilePredictor, sources: Sequence[str], output_directory: Path
) -> dict[Path, Shard]:
    """Return each shard by its output path."""
    options = predictor.read_options
    files = list_source_files(sources)
    if options.document_id or predictor.model.saved_options.document_id:
        raise InputError("A conversation's turns may lie in several files. Write one file with -o.")
    if any(output_directory in path.resolve().parents for path in files):
        raise InputError(f"{output_directory} holds some of the input. Choose another directory.")
    tables = [] if options.format else select_table_files(list(files))
    if not tables and open_table(sources, options).is_files:
        labelled_paths = ((path.absolute(), label) for path, label in files.items())
        groups = batched(labelled_paths, _DOCUMENTS_PER_SHARD)
        return {output_directory / f"part-{i:05}.parquet": dict(g) for i, g in enumerate(groups)}
    tables = tables or list(files)
    if not all(path.is_file() for path in tables):
        raise InputError("A pipe cannot be sharded. Name one file with -o, such as out.csv.")
    stems = (strip_compression_suffix(path).stem for path in tables)
    names = [f"{stem}.parquet" for stem in stems]
    if duplicates := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"Several inputs map to {format_values(duplicates)}. Rename them.")
    return {
        output_directory / name: path.resolve() for name, path in zip(names, tables, strict=True)
    }


def _read_manifest(output_directory: Path, predictor_hash: str) -> dict[str, list[str]]:
    """Return the source and shard digest of each output that this predictor wrote earlier."""
    path = output_directory / _MANIFEST_NAME
    outputs = {}
    if path.exists():
        try:
            outputs = dict(json.loads(path.read_bytes()).get(predictor_hash, {}))
        except (ValueError, TypeError, AttributeError):
            raise InputError(f"{path} is damaged. Use a new directory.") from None
    if not outputs and any(output_directory.glob("[!.]*")):
        raise InputError(
            f"{output_directory} holds other files, or results of another model or options. "
            "Use a new directory."
        )
    return outputs


def _remove_stale_outputs(
    predictor: FilePredictor, sources: Sequence[str], shards: dict[Path, Shard], directory: Path
) -> None:
    """Delete each output whose input has changed, and record the current inputs."""
    predictor_hash = _hash_predictor(predictor)
    previous = _read_manifest(directory, predictor_hash)
    documents_source = ", ".join(str(Path(source).resolve()) for source in sources)
    current = {}
    for target, shard in shards.items():
        source = str(shard) if isinstance(shard, Path) else documents_source
        if target.exists() and previous.get(target.name, [None])[0] != source:
            raise InputError(f"{target} was not made from {source}. Choose a new directory.")
        current[target.name] = [source, _hash_shard(shard)]
    for name, entry in previous.items():
        # Fewer documents make fewer shards, and a leftover one would repeat their rows.
        if (name in current or entry[0] == documents_source) and current.get(name) != entry:
            (directory / Path(name).name).unlink(missing_ok=True)
    with atomic_write(directory / _MANIFEST_NAME) as temporary_path:
        temporary_path.write_text(json.dumps({predictor_hash: previous | current}))


def predict_shards(
    predictor: FilePredictor, sources: Sequence[str], output_directory: Path, cluster: str | None
) -> RowCounts:
    """Write the missing and outdated shards, on the Dask scheduler at `cluster` if it is given."""
    output_directory = output_directory.resolve()
    counts = RowCounts()
    shards = _plan_shards(predictor, sources, output_directory)
    _remove_stale_outputs(predictor, sources, shards, output_directory)
    pending = {target: shard for target, shard in shards.items() if not target.exists()}
    if skipped := len(shards) - len(pending):
        log.info(f"Skipping {skipped:,} of {len(shards):,} shards, which are finished.")
    if cluster and pending:
        with require_extra("cluster"):
            from longfold.api.batch.cluster import predict_on_cluster
        results = predict_on_cluster(predictor, pending, cluster)
    else:
        results = (predictor.write_shard(shard, target) for target, shard in pending.items())
    with track_progress("Shards", len(pending)) as advance:
        for shard_counts in results:
            counts.add(shard_counts)
            advance()
    if empty := [target.stem for target in pending if not target.exists()]:
        log.warning(f"These shards have no rows, and so no output: {format_values(empty)}.")
    for leftover in output_directory.glob(f".*{PARTIAL_SUFFIX}"):  # from a killed worker
        leftover.unlink(missing_ok=True)
    return counts
