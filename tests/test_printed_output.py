"""The manual's examples print what the manual shows.

A `console` block holds commands after `$ `, each followed by its output. A `python` block prints
the `text` block that directly follows it, or else nothing.
"""

import re
import runpy
import shlex
import subprocess
import sys
from contextlib import ExitStack, redirect_stderr
from pathlib import Path

import httpx
import pytest

ROOT = Path(__file__).parent.parent
PAGES = ["README.md", "docs/tutorial.md", "docs/python.md", "docs/passages.md"]
BLOCK = re.compile(r"```(console|python)\n(.*?)```(?:\n\n```text\n(.*?)```)?", re.S)
COMMAND = re.compile(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", re.M)
DECIMAL = r"\d+\.\d+"


def normalize_output(output):
    """Remove what depends on the machine: times, compilation notices and table widths."""
    output = re.sub(r"Compiling kernels.*\n", "", output)
    output = re.sub(r" in [\d.,]+ s\b", " in some seconds", output)
    return " ".join(re.sub("─+", "─", output).split())


def matches_output(expected, actual):
    """`...` stands for anything. A decimal may be off by one in its last or second place."""
    pattern, decimals = "", []
    for part in re.split(rf"( ?\.\.\. ?|{DECIMAL})", normalize_output(expected)):
        if part.strip() == "...":
            pattern += ".*?"
        elif re.fullmatch(DECIMAL, part):
            pattern += f"({DECIMAL})"
            decimals.append(part)
        else:
            pattern += re.escape(part)
    match = re.fullmatch(pattern, normalize_output(actual))
    return match is not None and all(map(is_close, decimals, match.groups()))


def is_close(expected, actual):
    decimal_count = min(len(expected.partition(".")[2]), 2)
    return abs(float(expected) - float(actual)) < 1.5 * 10**-decimal_count


class ExampleRunner:
    """Runs a page's examples in order, and captures both output streams."""

    def __init__(self, cli, capsys, servers):
        self.cli, self.capsys, self.servers = cli, capsys, servers
        self.namespace = {}
        self.port = None

    def run_command(self, command):
        match shlex.split(command):
            case ["longfold", "serve", *arguments]:
                return self.start_server(arguments)
            case ["longfold", *arguments]:
                with redirect_stderr(sys.stdout):
                    result = self.cli(*arguments)
                assert result.status == 0, result.out
                return result.out
            case ["python", script, *arguments]:
                with pytest.MonkeyPatch.context() as patch:
                    patch.setattr(sys, "argv", [script, *arguments])
                    runpy.run_path(str(ROOT / script), run_name="__main__")
                return self.capsys.readouterr().out
            case ["head", "-n", count, path]:
                return "\n".join(Path(path).read_text("utf-8").splitlines()[: int(count)])
            case ["curl", address, "--json", body]:
                url = f"http://127.0.0.1:{self.port}{address.removeprefix('localhost:8000')}"
                headers = {"Content-Type": "application/json"}
                return httpx.post(url, content=body, headers=headers, trust_env=False).text
        pytest.fail(f"This test cannot run {command!r}.")

    def start_server(self, arguments):
        """On a free port, which the output then calls 8000."""
        line = [sys.executable, "-m", "longfold", "serve", *arguments, "--port", "0"]
        server = subprocess.Popen(line, stderr=subprocess.PIPE, text=True)
        self.servers.enter_context(server)
        self.servers.callback(server.terminate)
        announcement = next(line for line in server.stderr if normalize_output(line))
        self.port = announcement.rpartition(":")[2].strip("/\n")
        return announcement.replace(f":{self.port}/", ":8000/")

    def run_python(self, code):
        exec(code, self.namespace)
        return self.capsys.readouterr().out

    def run_page(self, page):
        """Each example, with the output that the page shows and the output that it gave."""
        for kind, block, output in BLOCK.findall(page):
            if kind == "python":
                yield block, output, self.run_python(block)
            else:
                for command, expected in COMMAND.findall(block):
                    yield command, expected, self.run_command(command)


@pytest.mark.parametrize("page", PAGES)
def test_examples_print_the_documented_output(page, cli, capsys):
    with ExitStack() as servers:
        runner = ExampleRunner(cli, capsys, servers)
        examples = list(runner.run_page((ROOT / page).read_text("utf-8")))
    assert examples
    mismatches = [
        f"{example}\n{actual}"
        for example, expected, actual in examples
        if not matches_output(expected, actual)
    ]
    assert not mismatches, "The page shows other output than this:\n\n" + "\n\n".join(mismatches)


@pytest.mark.parametrize(
    ("actual", "is_match"),
    [
        ("Trained on 75 in 12.0 s.\nAccuracy   89.4%\nRecall\nError 0.1412", True),
        ("Trained on 74 in 0.7 s.\nAccuracy 89.3%\nError 0.139", False),
        ("Trained on 75 in 0.7 s.\nAccuracy 88.0%\nError 0.139", False),
        ("Trained on 75 in 0.7 s.\nAccuracy 89.3%\nError 0.170", False),
        ("Trained on 75 in 0.7 s.\nCoverage 89.3%\nError 0.139", False),
        ("Trained on 75 in 0.7 s.\nAccuracy 89.3%\nError 0.139\nA warning.", False),
    ],
)
def test_output_matching_ignores_only_times_and_last_digits(actual, is_match):
    assert (
        matches_output("Trained on 75 in 0.7 s.\nAccuracy 89.3%\n...\nError 0.139", actual)
        == is_match
    )
