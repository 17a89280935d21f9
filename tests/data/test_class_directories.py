from pathlib import Path

import corpora
import pytest

import longfold

TEXTS, LABELS = corpora.make_single_label_corpus(60)
CLASSES = sorted(set(LABELS))


@pytest.fixture
def train(cli):
    def run(layout, *sources):
        for number, (text, label) in enumerate(zip(TEXTS, LABELS, strict=True)):
            split, year = ["train", "test"][number % 2], 2024 + number % 2
            directory = Path(
                "data", layout.format(label=label, split=split, year=year, index=number)
            )
            directory.mkdir(parents=True, exist_ok=True)
            (directory / f"{number}.txt").write_text(text)
        Path("data/README.md").write_text("About these files.")
        return cli("train", *sources, "-o", "model")

    return run


@pytest.mark.parametrize("source", ["data", "data/*", "data/**/*.txt", "data/*/*/*.txt"])
def test_directory_and_patterns_give_same_classes_with_notice(train, source):
    assert "Taking the directories 'garden'" in train("{label}/{index}", source).err
    assert longfold.load("model").classes == CLASSES


@pytest.mark.parametrize("source", ["data", "data/*", "data/**/*.txt"])
def test_split_directories_raise_with_working_advice(train, cli, model_directory, source):
    result = train("{split}/{label}", source)
    assert result.status == 2
    assert "'test', 'train', and within them 'garden'" in result.err
    for advised in ("data/train", "data/*/*"):
        assert f"'{advised}'" in result.err
        cli("train", advised, "-o", "model")
        assert longfold.load("model").classes == CLASSES
    assert cli("predict", model_directory, source).status == 0


@pytest.mark.parametrize(
    ("layout", "choice"), [("{year}/{label}", "data/*/*"), ("{label}/{year}", "data/*")]
)
def test_ambiguous_levels_raise_with_working_advice(train, layout, choice):
    for source in ("data", "data/**/*.txt"):
        result = train(layout, source)
        assert (result.status, f"'{choice}'" in result.err) == (2, True)
    train(layout, choice)
    assert longfold.load("model").classes == CLASSES
