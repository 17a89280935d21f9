import json
import pickle
import pickletools
import shutil
from dataclasses import replace
from pathlib import Path

import corpora
import pytest

import longfold
from longfold import InputError
from longfold.engines.recipes import get_recipe
from longfold.engines.resolve_defaults import resolve_defaults
from longfold.model.migration import FORMAT_VERSION
from longfold.model.serialization import MANIFEST_NAME
from longfold.text.columns import as_texts


@pytest.mark.parametrize("name", ["fast", "hft"])
def test_load_custom_recipe_name_restores_recipe(name, tmp_path):
    recipe = replace(get_recipe(name, {"max_segment_tokens": 9, "turns": "no"}), name="mine")
    recipe = resolve_defaults(recipe, as_texts(["text"]), 3, None)
    longfold.train(*corpora.make_single_label_corpus(30), recipe).save(tmp_path)
    assert longfold.load(tmp_path).recipe == recipe


def test_pickle_refers_only_to_top_level_package():
    pickled = pickle.dumps(longfold.Classifier("hft").fit(*corpora.make_single_label_corpus(30)))
    words = {word for _, word, _ in pickletools.genops(pickled) if isinstance(word, str)}
    assert {word for word in words if word.startswith(("longfold", "torch"))} == {"longfold"}


@pytest.mark.parametrize("pattern", ["*.json", "*.safetensors"])
@pytest.mark.parametrize(
    "damage", [lambda b: b"", lambda b: b[:-9], lambda b: b.replace(b"0", b"1", 1), lambda b: b"[]"]
)
def test_load_damaged_file_names_it(model_directory, tmp_path, pattern, damage):
    (path,) = shutil.copytree(model_directory, tmp_path / "copy").glob(pattern)
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(InputError, match=f"damaged: {path.name}"):
        longfold.load(path.parent)


def test_load_newer_format_asks_for_upgrade(tmp_path):
    (tmp_path / MANIFEST_NAME).write_text(json.dumps({"format": FORMAT_VERSION + 1}))
    with pytest.raises(InputError, match="upgrade longfold"):
        longfold.load(tmp_path)


def test_save_to_non_model_directory_keeps_its_files(model, tmp_path):
    (tmp_path / "thesis.txt").write_text("years of work")
    with pytest.raises(InputError, match="not a model"):
        model.save(tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["thesis.txt"]


def test_save_interrupted_keeps_old_model(model, tmp_path, monkeypatch):
    def interrupt(*arguments, **options):
        raise KeyboardInterrupt

    model.save(tmp_path)
    newer = longfold.train(*corpora.make_single_label_corpus(20, classes=2))
    with monkeypatch.context() as patch:
        patch.setattr(Path, "write_text", interrupt)
        with pytest.raises(KeyboardInterrupt):
            newer.save(tmp_path)
    assert longfold.load(tmp_path).classes == model.classes
    newer.save(tmp_path)
    assert longfold.load(tmp_path).classes == newer.classes
    assert len(list(tmp_path.glob("*.safetensors"))) == 1


def test_load_during_concurrent_save_returns_new_model(model, tmp_path, monkeypatch):
    newer, read = longfold.train(*corpora.make_single_label_corpus(20, classes=2)), Path.read_bytes
    model.save(tmp_path)

    def save_first(path):
        if path.suffix == ".safetensors":
            monkeypatch.undo()
            newer.save(tmp_path)
        return read(path)

    monkeypatch.setattr(Path, "read_bytes", save_first)
    assert longfold.load(tmp_path).classes == newer.classes
