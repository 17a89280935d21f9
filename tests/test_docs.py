import json
import re
import runpy
import shlex
from pathlib import Path

import corpora
import encoders
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import longfold
from longfold.encoders import spec
from longfold.engines.recipes import RECIPES

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
PLACEHOLDER_VALUES = {
    "DATA": "train.csv",
    "TEST": "test.csv",
    "FILE": "out.jsonl",
    "crawl/*.jsonl.gz": "shards/*.parquet",
    "medical": "space",
    "tcp://127.0.0.1:8786": "local",
}


def extract_commands(page):
    """The longfold commands in a page's shell examples, without their [optional] parts."""
    blocks = "".join(re.findall(r"```sh\n(.*?)```", page.read_text("utf-8"), re.S))
    lines = re.findall(r"^longfold (.*)", re.sub(r"\\\n|\[.*?]", "", blocks), re.M)
    return [
        [PLACEHOLDER_VALUES.get(w, w) for w in shlex.split(line, comments=True)] for line in lines
    ]


@pytest.fixture
def example_files(cli, write_csv):
    texts, labels = corpora.make_single_label_corpus(30)
    for directory in ("shards", *(f"contracts/{label}" for label in set(labels))):
        Path(directory).mkdir(parents=True)
    spans = [json.dumps([{"label": label, "start": 0, "end": 10}]) for label in labels]
    for name in ("train.csv", "test.csv", "new.csv"):
        write_csv(name, text=texts, label=labels, spans=spans)
    for number, (text, label) in enumerate(zip(texts, labels, strict=True)):
        Path("contracts", label, f"{number}.txt").write_text(text)
    write_csv("labels.csv", id=range(30), label=labels)
    pq.write_table(pa.table({"text": texts}), "shards/0.parquet")
    longfold.train(texts, labels, "hft").save("MODEL")


@pytest.fixture(scope="module")
def encoder_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("encoder")
    return Path(encoders.make_encoder("bert", directory, max_position_embeddings=512))


@pytest.mark.usefixtures("example_files")
@pytest.mark.parametrize("page", list(filter(extract_commands, PAGES)), ids=lambda page: page.name)
def test_shell_examples_exit_with_status_0(page, cli, monkeypatch, encoder_directory):
    monkeypatch.setattr(spec, "resolve_encoder_directory", lambda _: encoder_directory)
    monkeypatch.setitem(RECIPES["hcnn"].paper, "steps", 2)
    monkeypatch.setattr("longfold.server.runner.run_server", lambda *_: None)
    for arguments in extract_commands(page):
        result = cli(*arguments)
        assert result.status == 0, (arguments, result.err)


def extract_anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.M)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_have_existing_targets(page):
    for path, anchor in re.findall(r"\]\(([^)#:]*)#?([^):]*)\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in extract_anchors(target), (path, anchor)


def test_recipes_page_mentions_every_recipe():
    page = (ROOT / "docs/recipes.md").read_text("utf-8")
    assert [name for name in RECIPES if f"`{name}`" not in page] == []


def test_recipes_command_and_page_list_the_same_paper_recipes(cli):
    page = (ROOT / "docs/recipes.md").read_text("utf-8")
    section = page.partition("## The papers' recipes")[2].partition("\n#")[0]
    table = section[section.index("| recipe") :]
    main_output, _, paper_output = cli("recipes").out.partition("From the papers")
    listed = set(re.findall(r"^\w+", paper_output, re.M)) & RECIPES.keys()
    assert listed == set(re.findall(r"`(\w+)`", table)) & RECIPES.keys()
    assert set(re.findall(r"^\w+", main_output, re.M)) & RECIPES.keys() == RECIPES.keys() - listed


def test_generated_pages_are_current():
    generator = runpy.run_path(str(ROOT / "scripts/generate_docs.py"))
    assert {value.__name__ for value in generator["PUBLIC_MEMBERS"]} >= set(longfold.__all__)
    for path, expected in generator["render_pages"]().items():
        assert path.read_text("utf-8") == expected, f"{path.name} is outdated. Run `make docs`."
