import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import corpora
import encoders
import numpy as np
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

import longfold
from longfold import InputError
from longfold.encoders.onnx import backend as onnx_backend
from longfold.encoders.weights import EncoderWeights
from longfold.engines import backends
from longfold.engines.sparse.engine import SparseEngine
from longfold.settings.parts import SMALL_ENCODER, EncoderSettings
from longfold.text.columns import as_texts

TEXTS, LABELS = corpora.make_single_label_corpus(30)
TRAIN_WITHOUT_TORCH = """
import sys
sys.modules.update(dict.fromkeys(["torch", "transformers", "accelerate"]))
import corpora, longfold
data = corpora.make_unseen_word_corpus(60)
settings = {"window": 100, "precision": "int8"}
longfold.train(*data, budget="1h", encoder=sys.argv[1], set=settings).save(sys.argv[2])
print(longfold.load(sys.argv[2]).explain("rocket orbit comet galaxy").escalated)
print(longfold.load(sys.argv[3]).embed(["rocket"]).any())
"""
BOTH_REMEDIES = r"Python 3\.14.*longfold\[neural\]"


def embed_texts(directory, **settings):
    return longfold.load_encoder(directory, set=settings).embed(TEXTS)


def train_hybrid(encoder, **settings):
    return longfold.train(TEXTS, LABELS, "hybrid", encoder=encoder, set={"window": 100} | settings)


@pytest.mark.parametrize(
    ("kind", "max_window"),
    [
        ("bert", 254),
        ("distilbert", 254),
        ("roberta", 252),
        ("xlm-roberta", 252),
        ("modernbert", 254),
    ],
)
def test_load_encoder_each_family_matches_transformers_up_to_its_limit(kind, max_window, tmp_path):
    directory = encoders.make_encoder(kind, tmp_path / "encoder")
    encoder = longfold.load_encoder(directory, set={"window": max_window})
    model = transformers.AutoModel.from_pretrained(directory)
    texts = [*TEXTS[:3], "the " * max_window]
    with torch.no_grad():
        ids = [encoder.source.tokenizer.tokenizer.encode(text).ids for text in texts]
        expected = [model(torch.tensor([row]))[0][0].mean(0) for row in ids]
    assert encoder.source.runtime.backend == ("torch" if kind == "modernbert" else "onnx")
    np.testing.assert_allclose(encoder.embed(texts), np.stack(expected), atol=1e-5)
    with pytest.raises(InputError, match=f"at most {max_window} tokens"):
        longfold.load_encoder(directory, set={"window": max_window + 1})

    trained = longfold.train(TEXTS[::3], LABELS[::3], "average", encoder=directory)
    trained.save(tmp_path / "model")
    Path(directory).rename(tmp_path / "moved")
    loaded = longfold.load(tmp_path / "model")
    assert loaded.engine.encode.namespace == trained.engine.encode.namespace


def test_embed_int8_is_close_to_float32_and_cached_separately(tiny_encoder):
    exact, quantized = (embed_texts(tiny_encoder, precision=name) for name in ("float32", "int8"))
    assert 1e-4 < np.abs(exact - quantized).max() < 0.05


@pytest.mark.parametrize(("min_cosine", "expected"), [(0.98, "int8"), (1.01, "float32")])
def test_precision_auto_is_int8_only_if_vectors_agree(min_cosine, expected, tmp_path, monkeypatch):
    directory = encoders.make_encoder("bert", tmp_path, hidden_size=128)
    monkeypatch.setattr(onnx_backend, "_MIN_INT8_COSINE", min_cosine)
    assert longfold.load_encoder(directory).source.runtime.precision == expected
    np.testing.assert_array_equal(
        embed_texts(directory), embed_texts(directory, precision=expected)
    )


@pytest.mark.parametrize(
    ("recipe", "settings"),
    [("hybrid", {}), ("tobert", {"tuning": "frozen"}), ("average", {"tuning": "windows"})],
)
def test_int8_model_saved_or_exported_predicts_the_same_in_any_batch(
    recipe, settings, tiny_encoder, tmp_path, monkeypatch
):
    settings = {"precision": "int8", "window": 20} | settings
    model = longfold.train(TEXTS, LABELS, recipe, encoder=tiny_encoder, set=settings)
    model.save(tmp_path / "model")
    longfold.export(model, tmp_path / "exported", check=TEXTS)
    expected = model.predict_proba(TEXTS)
    monkeypatch.setenv("LONGFOLD_CACHE_GB", "0")
    monkeypatch.setenv("LONGFOLD_THREADS", "3")
    for name in ("model", "exported"):
        loaded = longfold.load(tmp_path / name)
        assert not any("word_embeddings" in key for key in loaded.engine.state_dict())
        np.testing.assert_allclose(loaded.predict_proba(TEXTS), expected, atol=1e-4)
        np.testing.assert_allclose(loaded.predict_proba(TEXTS[3:4])[0], expected[3], atol=1e-4)
        with pytest.raises(InputError, match="only on the CPU"):
            longfold.load(tmp_path / name, device="cuda")


def test_restore_encoder_float32_moves_between_backends_without_hashing(tiny_encoder, monkeypatch):
    settings, original = EncoderSettings(), longfold.load_encoder(tiny_encoder)
    monkeypatch.delattr(EncoderWeights, "compute_digest")
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "onnxruntime", None)
        on_torch = backends.restore_encoder(settings, original.source.state_dict(), "cpu")
    on_onnx = backends.restore_encoder(settings, on_torch.state_dict(), "cpu")
    assert (on_torch.runtime.backend, on_onnx.runtime.backend) == ("torch", "onnx")
    for encoder in (on_torch, on_onnx):
        np.testing.assert_allclose(encoder.embed(as_texts(TEXTS)), original.embed(TEXTS), atol=1e-5)


def test_create_encoder_token_pooling_gives_a_vector_per_token(tiny_encoder):
    pooled = longfold.load_encoder(tiny_encoder, set={"window": 9}).source
    weights = replace(pooled.backend.weights, pooling="tokens")
    windows = pooled.tokenizer.tokenize(as_texts(TEXTS)).segments
    vectors = backends.create_encoder(pooled.tokenizer, weights, "cpu").encode(windows)
    means = np.add.reduceat(vectors, windows.offsets[:-1]) / windows.lengths[:, None]
    np.testing.assert_allclose(means, pooled.encode(windows), atol=1e-5)


def test_embed_weights_windows_by_length(tiny_encoder):
    encoder = longfold.load_encoder(tiny_encoder, set={"window": 98})
    both, first, last = encoder.embed(["the " * 98 + "rocket", "the " * 98, "rocket"])
    np.testing.assert_allclose(both, (100 * first + 3 * last) / 103, atol=1e-5)


def test_read_checkpoint_with_head_legacy_names_and_bfloat16_runs_on_onnx(tmp_path):
    directory = encoders.make_encoder("bert", tmp_path)
    transformers.AutoModel.from_pretrained(directory).bfloat16().float().save_pretrained(directory)
    expected, path = embed_texts(directory), tmp_path / "model.safetensors"
    legacy = {"cls.predictions.bias": torch.zeros(3)}
    for name, tensor in load_file(path).items():
        legacy_name = name.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta")
        legacy[f"bert.{legacy_name}"] = tensor.bfloat16()
    save_file(legacy, path)
    assert longfold.load_encoder(directory).source.runtime.backend == "onnx"
    np.testing.assert_array_equal(embed_texts(directory), expected)


def test_other_architecture_runs_on_torch_and_exports(tmp_path):
    directory = encoders.make_encoder("electra", tmp_path / "encoder")
    report = longfold.export(train_hybrid(directory), tmp_path / "exported", check=TEXTS)
    assert report.largest_gap < 1e-4
    with pytest.raises(InputError, match="Only BERT"):
        embed_texts(directory, precision="int8")


def test_budget_and_format_1_hybrid_without_torch_work(tiny_encoder, tmp_path):
    tests = Path(corpora.__file__).parent
    arguments = tiny_encoder, tmp_path, tests / "saved/hybrid"
    command = [sys.executable, "-c", TRAIN_WITHOUT_TORCH, *arguments]
    assert subprocess.check_output(command, text=True, cwd=tests).split() == ["True", "True"]


def test_hybrid_without_onnx_runtime_runs_on_torch(tiny_encoder, tmp_path, monkeypatch):
    expected = train_hybrid(tiny_encoder).predict_proba(TEXTS)
    train_hybrid(tiny_encoder, precision="int8").save(tmp_path / "int8")
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    model = train_hybrid(tiny_encoder)
    np.testing.assert_allclose(model.predict_proba(TEXTS), expected, atol=1e-3)
    with pytest.raises(InputError, match=BOTH_REMEDIES):
        longfold.export(model, tmp_path / "exported")
    with pytest.raises(InputError, match=BOTH_REMEDIES):
        longfold.load(tmp_path / "int8")


@pytest.mark.parametrize(
    ("has_torch", "options"),
    [
        (False, {"recipe": "hybrid"}),
        (False, {"budget": 60}),
        (True, {"recipe": "hybrid", "set": {"precision": "int8"}}),
    ],
)
def test_train_without_a_backend_raises_before_fitting(has_torch, options, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    monkeypatch.setattr(backends, "is_torch_installed", lambda: has_torch)
    monkeypatch.delattr(SparseEngine, "fit")
    with pytest.raises(InputError, match=BOTH_REMEDIES):
        longfold.train(TEXTS, LABELS, **options)


def test_load_encoder_aggregator_setting_raises(tiny_encoder):
    with pytest.raises(InputError, match="no setting 'aggregator'"):
        longfold.load_encoder(tiny_encoder, set={"aggregator": "transformer"})


def test_load_encoder_real_minilm_ranks_related_text_higher():
    texts = [
        "The goalkeeper saved a penalty.",
        "Interest rates rose again.",
        "Our striker scored twice.",
    ]
    vectors = longfold.load_encoder(SMALL_ENCODER).embed(texts)
    football, finance, _ = vectors @ vectors[2] / np.linalg.norm(vectors, axis=1)
    assert vectors.shape == (3, 384)
    assert football > 1.5 * finance
