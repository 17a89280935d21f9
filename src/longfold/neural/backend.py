"""The PyTorch backend of a frozen pretrained encoder."""

import numpy as np
import torch

from longfold.encoders.onnx.backend import build_encoder_graph
from longfold.encoders.onnx.checkpoint import can_build_graph
from longfold.encoders.weights import EncoderWeights
from longfold.encoders.window_tokenizer import WindowTokenizer
from longfold.neural.encoder import TorchEncoder
from longfold.neural.runtime import (
    BatchedEncoder,
    is_bfloat16_faster,
    preserve_random_state,
    select_device,
)
from longfold.neural.sequences import copy_to_device
from longfold.ragged import Array, Ragged


class TorchBackend(BatchedEncoder):
    """Runs in bfloat16 on CUDA, unless the `precision` setting is `float32`."""

    module: TorchEncoder

    def __init__(
        self, source: TorchEncoder | EncoderWeights, tokenizer: WindowTokenizer, device_name: str
    ) -> None:
        if isinstance(source, EncoderWeights):
            with preserve_random_state():
                source = TorchEncoder.from_weights(source)
        device, settings = select_device(device_name), tokenizer.settings
        bfloat16 = settings.precision == "auto" and is_bfloat16_faster(source, device)
        super().__init__(source, source.width, device, settings.encoder_tokens, bfloat16)

    def sum_token_vectors(self, windows: Ragged, group_ids: Array, group_count: int) -> Array:
        sums, start = torch.zeros(group_count, self.width, device=self.device), 0
        for vectors in self.iterate_outputs(windows):
            batch_ids = copy_to_device(group_ids[start : start + len(vectors)], self.device)
            sums.index_add_(0, batch_ids, vectors)
            start += len(vectors)
        return sums.cpu().numpy()

    def state_dict(self) -> dict[str, Array]:
        return self.module.to_weights().state_dict()

    def export_state_dict(self, int8: bool) -> dict[str, Array]:
        """Build the graph from the weights, or trace an architecture that has no builder."""
        if can_build_graph(weights := self.module.to_weights()):
            return build_encoder_graph(weights, int8).state_dict()
        from longfold.neural.onnx_export import export_encoder

        example = np.zeros((3, 9), np.int32)
        return export_encoder(self.module, example, is_transformer=True, int8=int8).state_dict()
