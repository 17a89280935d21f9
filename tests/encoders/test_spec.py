import json
import shutil
from pathlib import Path

import corpora
import encoders
import numpy as np
import pytest
import torch
import transformers
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer import modules
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers

import longfold
from longfold import InputError
from longfold.encoders.spec import get_dropout_fields, read_encoder_spec
from longfold.engines import backends
from longfold.settings.parts import EncoderSettings

TEXTS = [text[:200] for text in corpora.make_single_label_corpus(4)[0]]


def save_reference(encoder, directory, *later_modules, **options):
    all_modules = [modules.Transformer(encoder), *later_modules]
    model = SentenceTransformer(modules=all_modules, device="cpu", **options)
    model.save(str(directory), create_model_card=False)
    return model


def make_projection():
    torch.manual_seed(0)
    linear = modules.Dense(24, 16, bias=False, activation_function=torch.nn.Identity())
    return modules.Dense(64, 24), linear, modules.Normalize()


def update_json(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def assert_matches_reference(directory, atol=1e-5):
    expected = SentenceTransformer(str(directory), device="cpu").float().encode(TEXTS)
    actual = longfold.load_encoder(directory, set={"window": 200}).embed(TEXTS)
    np.testing.assert_allclose(actual, expected, atol=atol)


@pytest.mark.parametrize("has_onnx_runtime", [True, False])
@pytest.mark.parametrize(
    ("pooling", "has_projection", "truncate_dim"),
    [("mean", True, 5), ("cls", False, 10), ("max", False, None), ("lasttoken", False, None)],
)
def test_load_encoder_on_each_backend_matches_sentence_transformers(
    pooling, has_projection, truncate_dim, has_onnx_runtime, tiny_encoder, tmp_path, monkeypatch
):
    monkeypatch.setattr(backends, "is_onnx_runtime_installed", lambda: has_onnx_runtime)
    projection = make_projection() if has_projection else ()
    options = {"prompts": {"own": "query: "}, "default_prompt_name": "own"}
    options["truncate_dim"] = truncate_dim
    save_reference(tiny_encoder, tmp_path, modules.Pooling(64, pooling), *projection, **options)
    assert_matches_reference(tmp_path)


def test_save_with_projection_layers_keeps_them(tiny_encoder, tmp_path):
    save_reference(tiny_encoder, tmp_path / "encoder", modules.Pooling(64), *make_projection())
    settings = {"encoder": tmp_path / "encoder", "tuning": "frozen"}
    model = longfold.train(*corpora.make_single_label_corpus(30), "average", set=settings)
    model.save(tmp_path / "model")
    loaded = longfold.load(tmp_path / "model")
    assert loaded.embed_segments(TEXTS)[0][1].shape[1] == 16
    np.testing.assert_allclose(loaded.predict_proba(TEXTS), model.predict_proba(TEXTS), atol=1e-6)


def test_load_encoder_bfloat16_weights_match_sentence_transformers(tiny_encoder, tmp_path):
    model = save_reference(tiny_encoder, tmp_path, modules.Pooling(64), *make_projection())
    model.bfloat16().save(str(tmp_path), create_model_card=False)
    assert_matches_reference(tmp_path)


@pytest.mark.parametrize(
    ("later_modules", "cause"),
    [
        ([modules.Pooling(64, "weightedmean")], "weightedmean"),
        ([modules.Pooling(64, ["cls", "mean"])], "'cls', 'mean'"),
        ([modules.Pooling(64, include_prompt=False)], "leaves out the prompt"),
        ([modules.Pooling(64), modules.LayerNorm(64)], "LayerNorm"),
        ([modules.Pooling(64), modules.Dense(64, 8, activation_function=torch.nn.ReLU())], "Dense"),
        (
            [modules.Dense(64, 64, module_input_name="token_embeddings"), modules.Pooling(64)],
            "Dense module on tokens",
        ),
    ],
)
def test_load_encoder_unsupported_module_raises_unless_pooling_is_set(
    later_modules, cause, tiny_encoder, tmp_path
):
    save_reference(tiny_encoder, tmp_path, *later_modules)
    with pytest.raises(InputError, match=cause):
        longfold.load_encoder(tmp_path, set={"prefix": "query:"})
    mean = longfold.load_encoder(tmp_path, set={"pooling": "mean"}).embed(TEXTS)
    np.testing.assert_allclose(mean, longfold.load_encoder(tiny_encoder).embed(TEXTS), atol=1e-6)


def test_load_encoder_legacy_pooling_config_is_read(tiny_encoder, tmp_path):
    reference = save_reference(tiny_encoder, tmp_path, modules.Pooling(64, "max"))
    config = {"pooling_mode_mean_tokens": False, "pooling_mode_max_tokens": True}
    (tmp_path / "1_Pooling/config.json").write_text(json.dumps(config))
    vectors = longfold.load_encoder(tmp_path, set={"window": 250}).embed(TEXTS)
    np.testing.assert_allclose(vectors, reference.encode(TEXTS), atol=1e-5)


def test_load_encoder_transformer_in_subdirectory_is_found(tiny_encoder, tmp_path):
    save_reference(tiny_encoder, tmp_path, modules.Pooling(64, "cls"))
    (tmp_path / "0_Transformer").mkdir()
    for pattern in ("config.json", "model.*", "tokenizer*", "sentence_bert_config.json"):
        for path in list(tmp_path.glob(pattern)):
            shutil.move(path, tmp_path / "0_Transformer")
    first, *others = json.loads((tmp_path / "modules.json").read_text())
    (tmp_path / "modules.json").write_text(json.dumps([first | {"path": "0_Transformer"}, *others]))
    assert_matches_reference(tmp_path)


@pytest.mark.parametrize("module_config", [None, "sentence_distilbert_config.json"])
def test_load_encoder_do_lower_case_matches_sentence_transformers(
    module_config, tiny_encoder, tmp_path
):
    save_reference(tiny_encoder, tmp_path, modules.Pooling(64))
    changes = {"tokenizer_class": "BertTokenizer", "do_lower_case": False, "mask_token": "[UNK]"}
    update_json(tmp_path / "tokenizer_config.json", **changes)
    if module_config:
        (tmp_path / "sentence_bert_config.json").unlink()
        (tmp_path / module_config).write_text('{"do_lower_case": true}')
    assert_matches_reference(tmp_path)


def test_load_encoder_prompt_trailing_space_joins_first_token(tiny_encoder, tmp_path):
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.post_processor = processors.RobertaProcessing(("[SEP]", 2), ("[CLS]", 0))
    special_tokens = list(encoders.SPECIALS.values())
    trainer = trainers.BpeTrainer(vocab_size=70, special_tokens=special_tokens, show_progress=False)
    tokenizer.train_from_iterator([*TEXTS, "query: "], trainer)
    source = shutil.copytree(tiny_encoder, tmp_path / "source")
    wrapped = transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer, **encoders.SPECIALS)
    wrapped.save_pretrained(source)
    prompt = {"prompts": {"own": "query: "}, "default_prompt_name": "own"}
    save_reference(str(source), tmp_path / "model", modules.Pooling(64), **prompt)
    assert_matches_reference(tmp_path / "model")
    spans, _ = longfold.load_encoder(tmp_path / "model").embed_segments(["the rocket"])[0]
    assert spans.tolist() == [[0, 10]]


@pytest.mark.parametrize("is_legacy", [True, False])
def test_train_max_seq_length_limits_window_also_after_loading(is_legacy, tiny_encoder, tmp_path):
    reference = save_reference(tiny_encoder, tmp_path / "encoder", modules.Pooling(64))
    if is_legacy:
        update_json(tmp_path / "encoder/sentence_bert_config.json", max_seq_length=12)
    else:
        reference.max_seq_length = 12
        reference.save(str(tmp_path / "encoder"), create_model_card=False)
    corpus = corpora.make_single_label_corpus(30)
    model = longfold.train(*corpus, "hybrid", encoder=tmp_path / "encoder", set={"window": 99})
    model.save(tmp_path / "model")
    for instance in (model, longfold.load(tmp_path / "model")):
        spans, _ = instance.embed_segments(["the " * 25])[0]
        assert spans.tolist() == [[0, 39], [40, 79], [80, 99]]


@pytest.mark.parametrize("name", ["multilingual-e5-tiny", "E5-tiny"])
@pytest.mark.parametrize("config", [{"pooling_mode_cls_token": True}, {"pooling_mode": "cls"}])
def test_read_encoder_spec_e5_name_and_unlisted_pooling_are_followed(
    name, config, tiny_encoder, tmp_path
):
    directory = shutil.copytree(tiny_encoder, tmp_path / name)
    (directory / "1_Pooling").mkdir()
    (directory / "1_Pooling/config.json").write_text(json.dumps(config))
    assert read_encoder_spec(EncoderSettings(str(directory))).pooling == "cls"
    tokenizer = longfold.load_encoder(directory).source.tokenizer
    prefix_tokens = list(map(tokenizer.tokenizer.id_to_token, tokenizer.prefix_ids))
    assert prefix_tokens == ["[CLS]", "query", ":"]


def test_get_dropout_fields_modernbert_includes_attention_dropout():
    assert "attention_dropout" in get_dropout_fields(transformers.ModernBertConfig().to_dict())


@pytest.mark.parametrize(
    ("kind", "changes"), [("gpt2", {}), ("llama", {}), ("bert", {"is_decoder": True})]
)
def test_load_encoder_decoder_raises(kind, changes, tmp_path):
    with pytest.raises(InputError, match="decoder"):
        longfold.load_encoder(encoders.make_encoder(kind, tmp_path, **changes))


def test_load_encoder_remote_code_is_never_run(tmp_path):
    config = {"model_type": "own", "auto_map": {"AutoConfig": "own.A", "AutoModel": "own.B"}}
    (tmp_path / "config.json").write_text(json.dumps(config | {"max_position_embeddings": 256}))
    (tmp_path / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    with pytest.raises(InputError, match="never run"):
        longfold.load_encoder(tmp_path)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("name", ["config.json", "tokenizer.json", "model.safetensors"])
def test_load_encoder_truncated_file_raises(name, tiny_encoder, tmp_path):
    path = Path(shutil.copytree(tiny_encoder, tmp_path / "encoder"), name)
    path.write_bytes(path.read_bytes()[:99])
    with pytest.raises(InputError, match="Cannot load the encoder"):
        longfold.load_encoder(path.parent)
