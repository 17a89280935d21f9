"""The usual implementation of TextHCNN, on a `[documents, sentences, words]` tensor.

The layer sizes are those of `hcnn`. A batch is padded only to its longest document and sentence.
"""

import numpy as np
import torch
from torch import nn

EMBEDDING_SIZE, OUTPUT_SIZE = 32, 64
FILTER_COUNT, FILTER_WIDTHS = 32, (1, 2, 3)


def compute_masked_mean(inputs, mask):
    """`[batch, length, width]` and `[batch, length]` -> `[batch, width]`."""
    return (mask[:, None].float() @ inputs)[:, 0] / mask.sum(dim=1, keepdim=True).clamp(min=1)


class PaddedCnn(nn.Module):
    def __init__(self, input_size):
        super().__init__()
        self.convolutions = nn.ModuleList(
            nn.Conv1d(input_size, FILTER_COUNT, width, padding=width // 2)
            for width in FILTER_WIDTHS
        )
        feature_count = len(self.convolutions) * FILTER_COUNT + input_size
        self.projection = nn.Linear(feature_count, OUTPUT_SIZE)

    def forward(self, inputs, mask):
        channels_first, length = inputs.transpose(1, 2), mask.shape[1]
        feature_maps = [layer(channels_first)[:, :, :length] for layer in self.convolutions]
        maxima = (torch.cat(feature_maps, 1).relu() * mask[:, None]).max(dim=2).values
        return self.projection(torch.cat([maxima, compute_masked_mean(inputs, mask)], 1))


class PaddedNetwork(nn.Module):
    """Id 0 is padding, and id 1 is an unknown word."""

    def __init__(self, vocabulary_size, class_count):
        super().__init__()
        self.embedding = nn.Embedding(vocabulary_size + 2, EMBEDDING_SIZE, padding_idx=0)
        self.word_reducer = PaddedCnn(EMBEDDING_SIZE)
        self.sentence_reducer = PaddedCnn(OUTPUT_SIZE)
        self.classifier = nn.Linear(OUTPUT_SIZE, class_count)

    def forward(self, ids):
        sentences = ids.flatten(0, 1)
        vectors = self.word_reducer(self.embedding(sentences), sentences > 0)
        vectors = self.sentence_reducer(vectors.unflatten(0, ids.shape[:2]), ids[:, :, 0] > 0)
        return self.classifier(vectors)


def split_indices(indices, batch_size):
    return np.split(indices, range(batch_size, len(indices), batch_size))


def train_epoch(network, batches):
    """`batches` yields padded ids and class indices."""
    optimizer = torch.optim.Adam(network.parameters(), fused=True)
    for ids, targets in batches:
        nn.functional.cross_entropy(network(ids), targets).backward()
        optimizer.step()
        optimizer.zero_grad()
