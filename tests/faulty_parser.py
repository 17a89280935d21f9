"""A parser process that crashes on a file named `crash`, and hangs on one named `hang`."""

WORKER_SCRIPT = """
import os, re, signal
from longfold.data.documents import parser_pool

def extract_or_fail(path, *arguments, extract_text=parser_pool.extract_text):
    if path.stem == "crash":
        os.kill(os.getpid(), signal.SIGKILL)
    if path.stem == "hang":
        path.with_name("hanging").write_text(str(os.getpid()))
        re.match("(a+)+b", "a" * 100)
    if path.stem == "missing":
        import not_installed
    print("Libraries write to standard output.", flush=True)
    return extract_text(path, *arguments)

parser_pool.extract_text = extract_or_fail
parser_pool.run_worker()
"""
