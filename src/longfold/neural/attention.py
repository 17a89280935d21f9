"""Attention over packed sequences, as an implementation that transformers' models can select.

A packed batch is one row, `[1, tokens]`, with no padding and no mask. The sequences' bounds reach
each attention layer through the model's keyword arguments.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.attention.varlen import varlen_attn
from transformers import AttentionInterface

from longfold.neural.sequences import Sequences

PACKED_ATTENTION = "longfold_packed"
PACKED_MODEL_TYPES = "bert", "distilbert", "modernbert", "roberta", "xlm-roberta"


def make_packing_arguments(sequences: Sequences) -> dict[str, Any]:
    """Return the keyword arguments that `compute_packed_attention` needs."""
    return {
        "sequence_offsets": sequences.to_tensor(sequences.offsets.astype("int32")),
        "max_sequence_length": int(sequences.lengths.max()),
    }


def _attend_one_sequence(
    query: Tensor, key: Tensor, value: Tensor, scale: float | None, radius: int
) -> Tensor:
    """The reference kernel, from and to `[1, heads, tokens, head_width]`."""
    mask = None
    if radius >= 0:
        positions = torch.arange(query.shape[2], device=query.device)
        mask = (positions[:, None] - positions).abs() <= radius
    return nn.functional.scaled_dot_product_attention(query, key, value, mask, scale=scale)


def compute_packed_attention(
    module: nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: None,
    *,
    sequence_offsets: Tensor,
    max_sequence_length: int,
    scaling: float | None = None,
    sliding_window: int | None = None,
    **_: Any,
) -> tuple[Tensor, None]:
    """Map `[1, heads, tokens, head_width]` inputs to `[1, tokens, heads, head_width]`.

    PyTorch's variable-length kernel has no attention dropout, so none is applied on any device.
    """
    radius = -1 if sliding_window is None else sliding_window - 1  # It counts the token itself.
    if not query.is_cuda:
        lengths = sequence_offsets.diff().tolist()
        parts = zip(*(torch.split(t, lengths, dim=2) for t in (query, key, value)), strict=True)
        outputs = [_attend_one_sequence(q, k, v, scaling, radius) for q, k, v in parts]
        return torch.cat([output.transpose(1, 2) for output in outputs], dim=1), None
    query, key, value = (t.squeeze(0).transpose(0, 1).bfloat16() for t in (query, key, value))
    bounds = sequence_offsets, sequence_offsets, max_sequence_length, max_sequence_length
    output: Any = varlen_attn(
        query, key, value, *bounds, scale=scaling, window_size=(radius, radius)
    )
    return output.unsqueeze(0), None


AttentionInterface.register(PACKED_ATTENTION, compute_packed_attention)
