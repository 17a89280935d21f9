"""Write docs/reference.md from docstrings, and the option tables of docs/cli.md from Typer.

Run it after changing a public docstring or a command's options: `make docs`.
"""

import inspect
import re
from functools import cached_property
from pathlib import Path

import typer

import longfold
from longfold.api.audit import LabelIssue
from longfold.api.export import ExportReport
from longfold.cli.app import app
from longfold.cli.reading import SPLIT_OPTIONS
from longfold.model.embedder import Embedder
from longfold.neural.reducers import Reducer
from longfold.neural.sequences import Sequences

DOCS = Path(__file__).parent.parent / "docs"
REFERENCE_HEADER = """# Python reference

This page lists every public name. Whatever is not here is internal, and may change. For examples,
start with [Python](python.md). `scripts/generate_docs.py` writes this page from the docstrings.

A column, such as `texts` or `labels`, is a list, or a NumPy, pandas, Polars or Arrow column. A text
is a string of any length, or a [list of turns](data.md#conversations). A label is a string, a
number or a boolean, and comes back as it was given. Notices go to the `longfold` logger, and
`longfold.__version__` is the version."""
# Each public object, with the members that users call. Other packages of longfold use the rest.
PUBLIC_MEMBERS = {
    longfold.train: "",
    longfold.load: "",
    longfold.Model: "classes predict predictions predict_proba evaluate explain locate embed "
    "embed_segments save",
    longfold.Predictions: "probabilities top columns to_pandas to_polars",
    longfold.Explanation: "verdict",
    longfold.LocatedPassage: "",
    longfold.suggest: "",
    longfold.audit: "",
    LabelIssue: "",
    longfold.export: "",
    ExportReport: "",
    longfold.load_encoder: "",
    Embedder: "embed embed_segments",
    longfold.Classifier: "fit predict predict_proba score",
    Reducer: "",
    Sequences: "like pool spread firsts lasts map_padded",
    longfold.InputError: "",
}
CONSTRUCTED_BY_USERS = (longfold.Classifier, Reducer)
READING_FLAGS = {"--" + name.replace("_", "-") for name in SPLIT_OPTIONS}
TABLE_HEADERS = {"Args": "parameter", "Attributes": "attribute"}
OPTIONS_BLOCK = re.compile(r"(<!-- options: (\w+) -->\n).*?(<!-- /options -->)", re.S)


def format_table(header, rows):
    escaped = ([cell.replace("|", r"\|") for cell in row] for row in rows)
    lines = [f"| `{name}` | {' '.join(text.split())} |" for name, text in escaped]
    return "\n".join([f"| {header} | meaning |", "| --- | --- |", *lines])


def format_docstring(value):
    """Convert a Google-style docstring to Markdown."""

    def format_section(match):
        title, body = match[1], inspect.cleandoc(match[2])
        if title in TABLE_HEADERS:
            rows = re.findall(r"^(\w+): (.*(?:\n .*)*)", body, re.M)
            return format_table(TABLE_HEADERS[title], rows) + "\n"
        return f"**{title}:** {' '.join(body.split())}\n"

    docstring = (inspect.getdoc(value) or "") + "\n"
    return re.sub(r"^(\w+):(\n(?: +.*\n)+)", format_section, docstring, flags=re.M).strip()


def format_signature(name, function):
    parameters = [
        parameter.replace(annotation=parameter.empty)
        for parameter in inspect.signature(function).parameters.values()
        if parameter.name != "self"
    ]
    return f"`{name}{inspect.Signature(parameters)}`"


def render_reference():
    names = (f"[`{value.__name__}`](#{value.__name__.lower()})" for value in PUBLIC_MEMBERS)
    blocks = [REFERENCE_HEADER, ",\n".join(names)]
    for value, member_names in PUBLIC_MEMBERS.items():
        blocks.append(f"## {value.__name__}")
        if inspect.isfunction(value) or value in CONSTRUCTED_BY_USERS:
            blocks.append(format_signature(value.__name__, value))
        blocks.append(format_docstring(value))
        for name in member_names.split():
            member = getattr(value, name)
            blocks.append(f"### {value.__name__}.{name}")
            if not isinstance(member, property | cached_property):
                blocks.append(format_signature(name, member))
            blocks.append(format_docstring(member))
    return "\n\n".join(filter(None, blocks)) + "\n"


def render_options(match):
    """The options for reading data are listed once, under the name `reading`."""
    is_reading = match[2] == "reading"
    command = typer.main.get_group(app).commands["train" if is_reading else match[2]]
    rows = [
        option.get_help_record(typer.Context(command))
        for option in command.params
        if option.param_type_name == "option" and (option.opts[0] in READING_FLAGS) == is_reading
    ]
    return f"{match[1]}\n{format_table('option', rows)}\n\n{match[3]}"


def render_pages():
    """Return the expected content of each generated page, by path."""
    cli_page = OPTIONS_BLOCK.sub(render_options, (DOCS / "cli.md").read_text("utf-8"))
    return {DOCS / "reference.md": render_reference(), DOCS / "cli.md": cli_page}


if __name__ == "__main__":
    for path, content in render_pages().items():
        path.write_text(content, "utf-8", newline="\n")
