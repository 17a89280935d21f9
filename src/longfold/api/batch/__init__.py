"""Batch prediction on files: as one stream, as shards, or on a Dask cluster."""
