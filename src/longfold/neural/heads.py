"""The heads of Pappagari et al.: from window vectors to a document's logits."""

import torch
from torch import Tensor, nn

from longfold.neural.network import HierarchicalNetwork
from longfold.neural.reducers import build_reducer
from longfold.neural.sequences import Sequences
from longfold.ragged import Array
from longfold.settings.parts import HeadSettings, ReducerSettings
from longfold.tasks.task import Task

_TIE_BREAK_WEIGHT = 1e-4  # of a window's posterior, relative to its vote
_UNLIMITED_TOKENS = 1 << 62


class Standardize(nn.Module):
    """Centers and scales vectors. A frozen encoder's all lie in a narrow cone."""

    mean: Tensor
    std: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("std", torch.ones(width))

    def fit(self, vectors: Array) -> None:
        self.mean.copy_(torch.from_numpy(vectors.mean(axis=0)))
        self.std.fill_(float(vectors.var(axis=0).mean()) ** 0.5 + 1e-6)

    def forward(self, vectors: Tensor) -> Tensor:
        return (vectors - self.mean) / self.std


class WindowAggregator(nn.Module):
    """Reduces the windows' vectors (H), or their posteriors (P) or votes under a linear `probe`.

    For `CorrectedMean`, the mean posterior is appended to the output.
    """

    def __init__(
        self, head: HeadSettings, reducers: ReducerSettings, width: int, task: Task
    ) -> None:
        super().__init__()
        self._head, self._uses_softmax = head, task.is_single_label
        self.standardize = Standardize(width)
        self.probe = nn.Linear(width, len(task.classes))
        self.dropout = nn.Dropout(reducers.dropout)
        input_width = width if head.features == "vectors" else len(task.classes)
        self.reducer = build_reducer(reducers.aggregator, input_width, reducers)
        self.outputs = self.reducer.outputs + head.corrects_mean * len(task.classes)

    @torch.no_grad()
    def fit_standardization(self, vectors: Array) -> None:
        """Fit `standardize`, and adjust the probe so that its scores do not change."""
        self.standardize.fit(vectors)
        self.probe.bias.add_(self.probe.weight @ self.standardize.mean)
        self.probe.weight.mul_(self.standardize.std)

    def _compute_posteriors(self, vectors: Tensor) -> Tensor:
        logits: Tensor = self.probe(vectors).float()
        return logits.softmax(dim=1) if self._uses_softmax else logits.sigmoid()

    def _compute_features(self, vectors: Tensor) -> Tensor:
        if self._head.features == "vectors":
            features: Tensor = self.dropout(vectors)
            return features
        posteriors = self._compute_posteriors(vectors)
        if self._head.features == "posteriors":
            return posteriors
        maxima = posteriors.amax(dim=1, keepdim=True)
        votes = posteriors == maxima if self._uses_softmax else posteriors > 0.5
        return torch.lerp(votes.float(), posteriors, _TIE_BREAK_WEIGHT)

    def forward(self, windows: Sequences) -> Tensor:
        vectors = self.standardize(windows.data)
        reduced: Tensor = self.reducer(windows.like(self._compute_features(vectors)))
        if not self._head.corrects_mean:
            return reduced
        mean_posteriors = windows.like(self._compute_posteriors(vectors)).pool("mean")
        return torch.cat([reduced.float(), mean_posteriors], dim=1)


class ProbabilitiesToLogits(nn.Module):
    """The classifier of an aggregator that already returns probabilities."""

    def __init__(self, task: Task) -> None:
        super().__init__()
        self._uses_softmax = task.is_single_label

    def forward(self, probabilities: Tensor) -> Tensor:
        if self._uses_softmax:
            return probabilities.clamp(min=1e-12).log()
        return probabilities.logit(1e-6)


class CorrectedMean(nn.Module):
    """A classifier that starts as the mean of the windows' posteriors, and learns a residual."""

    def __init__(self, width: int, task: Task) -> None:
        super().__init__()
        self.to_logits = ProbabilitiesToLogits(task)
        self.correction = nn.Linear(width, len(task.classes))
        nn.init.zeros_(self.correction.weight)
        nn.init.zeros_(self.correction.bias)

    def forward(self, documents: Tensor) -> Tensor:
        """Map `[documents, width + classes]` to `[documents, classes]`."""
        width = self.correction.in_features
        reduced, mean_posteriors = documents[:, :width], documents[:, width:]
        logits: Tensor = self.to_logits(mean_posteriors) + self.correction(reduced)
        return logits


class _IdentityEncoder(nn.Module):
    def forward(self, segments: Sequences) -> Tensor:
        return segments.data


def build_vector_network(aggregator: nn.Module, classifier: nn.Module) -> HierarchicalNetwork:
    """Return a network for documents whose segments are already one vector each."""
    return HierarchicalNetwork(_IdentityEncoder(), aggregator, classifier, _UNLIMITED_TOKENS)


def build_classifier(head: HeadSettings, aggregator: WindowAggregator, task: Task) -> nn.Module:
    if head.corrects_mean:
        return CorrectedMean(aggregator.reducer.outputs, task)
    if head.classifier:
        return nn.Linear(aggregator.outputs, len(task.classes))
    return ProbabilitiesToLogits(task)
