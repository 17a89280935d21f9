import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from longfold.engines.recipes import get_recipe
from longfold.neural.reducers import REDUCERS
from longfold.neural.sequences import Sequences
from longfold.ragged import bucket_by_length

SETTINGS = get_recipe("hrnn", {"layers": 2, "batch_norm": True, "readout": "last"}).reducers


def make_sequences(*lengths):
    torch.manual_seed(0)
    return Sequences(torch.randn(sum(lengths), 6, requires_grad=True), np.array(lengths))


def split_sequences(batch):
    return [batch.get_slice(slice(row, row + 1)) for row in range(len(batch))]


@pytest.mark.parametrize("last_state", [False, True])
@pytest.mark.parametrize("name", REDUCERS)
def test_reducer_batch_equals_each_sequence_alone(name, last_state):
    settings = SETTINGS.with_settings({"last_state": last_state})
    batch, reducer = make_sequences(3, 1, 700, 2, 40, 40), REDUCERS[name](6, settings).eval()
    if getattr(reducer, "last_state", None):
        reducer.last_state.gate.fill_(1)
    together = reducer(batch)
    assert together.shape == (6, reducer.outputs)
    with torch.no_grad():
        alone = torch.cat([reducer(sequence) for sequence in split_sequences(batch)])
    torch.testing.assert_close(together, alone, atol=1e-5, rtol=0)


@pytest.mark.parametrize("name", REDUCERS)
def test_reducer_on_one_item_has_finite_gradient(name):
    batch = make_sequences(1)
    REDUCERS[name](6, SETTINGS).train()(batch).square().sum().backward()
    assert batch.data.grad.isfinite().all()
    assert batch.data.grad.any()


def test_cnn_matches_conv1d_with_max_pooling():
    batch, reducer = make_sequences(9), REDUCERS["cnn"](6, SETTINGS)
    maxima = []
    for width, bank in zip(reducer.widths, reducer.banks, strict=True):
        kernel = bank.weight.view(-1, width, 6).flip(1).transpose(1, 2)
        padded = nn.functional.pad(batch.data.T, (width - 1, 0))
        maxima.append(nn.functional.conv1d(padded, kernel, bank.bias).relu().amax(dim=1))
    torch.testing.assert_close(reducer(batch)[0], reducer.project(torch.cat(maxima), batch)[0])


def test_bilstm_matches_bidirectional_torch_lstm():
    settings = SETTINGS.with_settings({"batch_norm": False})
    batch, reducer = make_sequences(9), REDUCERS["bilstm"](6, settings)
    reference = nn.LSTM(6, settings.hidden, 2, bidirectional=True)
    for expected, actual in zip(reference.parameters(), reducer.cells.parameters(), strict=True):
        expected.data = actual.data
    _, (finals, _) = reference(batch.data)
    torch.testing.assert_close(reducer(batch)[0], reducer.project(finals[-2:].flatten(), batch)[0])


@given(st.lists(st.integers(1, 50)), st.integers(1, 200), st.integers(0, 30))
def test_bucket_by_length_covers_all_sequences_within_limits(lengths, max_items, max_padding):
    lengths = np.array(lengths, int)
    groups = bucket_by_length(lengths, max_items, max_padding)
    assert sorted(member for group in groups for member in group) == list(range(len(lengths)))
    for group in groups:
        padded_size = len(group) * lengths[group].max()
        assert padded_size <= max_items or len(group) == 1
        assert padded_size - lengths[group].sum() <= max_padding
