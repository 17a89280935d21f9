"""Running shards on Dask. Workers need longfold and the same file paths; the scheduler does not."""

import logging
import secrets
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib.util import find_spec
from pathlib import Path

from distributed import Client, KilledWorker, LocalCluster, WorkerPlugin, as_completed, get_worker

from longfold.api.batch.predictor import FilePredictor, RowCounts, Shard
from longfold.errors import InputError
from longfold.system.progress import log
from longfold.system.threads import get_thread_count


class _PredictorPlugin(WorkerPlugin):
    """Dask sends a plugin to each worker once, including those that join or restart later."""

    def __init__(self, predictor: FilePredictor) -> None:
        self.write_shard = predictor.write_shard


@contextmanager
def _connect_client(address: str) -> Iterator[Client]:
    with ExitStack() as stack:
        if address == "local":
            cluster = LocalCluster(
                n_workers=get_thread_count(),
                threads_per_worker=1,
                host="127.0.0.1",
                dashboard_address="127.0.0.1:0",
                worker_dashboard_address="127.0.0.1:0",
                scheduler_kwargs={"dashboard": False},
                silence_logs=logging.ERROR,
                env={"LONGFOLD_THREADS": "1"},
            )
            address = stack.enter_context(cluster).scheduler_address
        try:
            client = stack.enter_context(Client(address, timeout=10))
        except (OSError, ValueError):
            raise InputError(
                f"No Dask scheduler answers at {address}. Check that, or use --cluster local."
            ) from None
        yield client


def predict_on_cluster(
    predictor: FilePredictor, shards: dict[Path, Shard], address: str
) -> Iterator[RowCounts]:
    """Write each shard to the path that is its key, and yield its counts when it finishes."""
    name = f"longfold-{secrets.token_hex(8)}"

    # The scheduler unpickles tasks. A local function is pickled by value, so it imports nothing.
    def write_shard(shard, target):  # type: ignore[no-untyped-def]
        return get_worker().plugins[name].write_shard(shard, target)  # type: ignore[attr-defined]

    with _connect_client(address) as client, ExitStack() as stack:
        if not client.nthreads():
            log.warning("The cluster has no workers yet. Waiting for one.")
        if not all(client.run(lambda: find_spec("longfold") is not None).values()):
            raise InputError("A worker cannot import longfold. Install longfold on each worker.")
        client.register_plugin(_PredictorPlugin(predictor), name=name)
        stack.callback(client.unregister_worker_plugin, name)
        targets = {client.submit(write_shard, shard, path): path for path, shard in shards.items()}
        stack.callback(client.cancel, list(targets))
        for future in as_completed(targets):
            target = targets[future]
            if isinstance(future.exception(), KilledWorker):
                raise InputError(f"Workers keep dying on {target.stem}. Give them more memory.")
            if (counts := future.result()).by_problem and not target.exists():
                raise InputError("The workers write to another disk. Use a shared directory.")
            yield counts
