import encoders
import numpy as np
import pytest
import torch
import transformers

from longfold.neural.attention import PACKED_MODEL_TYPES
from longfold.neural.encoder import TorchEncoder
from longfold.neural.loading import load_torch_encoder
from longfold.neural.sequences import Sequences
from longfold.settings.parts import EncoderSettings

# ModernBERT's second and third layers attend within a sliding window.
CONFIG_CHANGES = {"modernbert": {"num_hidden_layers": 3, "local_attention": 8}}
DEVICES = ["cpu", *(["cuda"] if torch.cuda.is_available() else [])]


def load_encoder(model_type, directory, **options):
    changes = CONFIG_CHANGES.get(model_type, {}) | {"initializer_range": 0.1}
    path = encoders.make_encoder(model_type, directory, **changes)
    return load_torch_encoder(EncoderSettings(encoder=path), **options)[0]


def make_windows(device="cpu"):
    lengths = np.array([1, 40, 7, 130, 2])
    ids = np.random.default_rng(0).integers(4, 50, lengths.sum())
    return Sequences(torch.from_numpy(ids).to(device), lengths)


def compute_states_and_gradient(encoder, encode, windows, bfloat16=False):
    encoder.zero_grad()
    with torch.autocast(windows.data.device.type, torch.bfloat16, enabled=bfloat16):
        states = encode(windows).float()
    (states * torch.linspace(-1, 1, states.shape[1], device=states.device)).sum().backward()
    return states.detach(), encoder.model.get_input_embeddings().weight.grad.clone()


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("model_type", PACKED_MODEL_TYPES)
def test_packed_states_and_gradients_equal_padded(model_type, device, tmp_path):
    encoder, windows = load_encoder(model_type, tmp_path).to(device), make_windows(device)
    expected = compute_states_and_gradient(encoder, encoder.encode_padded, windows)
    actual = compute_states_and_gradient(encoder, encoder.encode_packed, windows, device == "cuda")
    for packed, padded in zip(actual, expected, strict=True):
        assert (packed - padded).norm() / padded.norm() < (0.03 if device == "cuda" else 1e-5)


def test_other_architecture_is_padded_and_matches_transformers(tmp_path):
    encoder, windows = load_encoder("mpnet", tmp_path), make_windows()
    model = transformers.AutoModel.from_pretrained(tmp_path)
    expected = [model(ids[None])[0][0].mean(0) for ids in windows.data.split([*windows.lengths])]
    torch.testing.assert_close(encoder(windows), torch.stack(expected), atol=1e-5, rtol=0)


@pytest.mark.parametrize("model_type", ["bert", "distilbert", "modernbert"])
@pytest.mark.parametrize("dropout", [0.0, 0.5])
def test_tuning_dropout_sets_dropout_of_every_family(model_type, dropout, tmp_path):
    encoder = load_encoder(model_type, tmp_path, tuning_dropout=dropout).train()
    assert torch.equal(encoder(make_windows()), encoder(make_windows())) == (dropout == 0)


def test_bfloat16_checkpoint_is_loaded_and_saved_as_float32(tmp_path):
    path = encoders.make_encoder("modernbert", tmp_path)
    transformers.AutoModel.from_pretrained(path).bfloat16().save_pretrained(path)
    encoder = load_torch_encoder(EncoderSettings(encoder=path))[0]
    weights = encoder.to_weights()
    assert {array.dtype.name for array in weights.weights.values()} == {"float32"}
    restored = TorchEncoder.from_weights(weights).eval()
    torch.testing.assert_close(restored(make_windows()), encoder(make_windows()))


def test_loading_leaves_progress_bars_of_transformers_enabled(tmp_path):
    transformers.logging.enable_progress_bar()
    load_encoder("bert", tmp_path)
    assert not transformers.logging.tqdm(range(1)).disable
