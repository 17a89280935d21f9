"""Files, threads, the compiler, the cache and progress. Nothing here knows about text."""
