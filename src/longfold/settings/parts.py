"""Every setting, grouped by the part of a model that reads it."""

import math
from dataclasses import dataclass
from typing import Any

from longfold.errors import InputError
from longfold.settings.parsing import (
    Settings,
    define_choice,
    define_field,
    define_reducer,
    define_setting,
    parse_duration,
)

SMALL_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"

_PRECISIONS = "auto", "int8", "float32"
_PRECISION_HELP = "Inference precision; auto is bfloat16 on CUDA, int8 if frozen on a CPU"
_PREFIX_HELP = "Prompt before each window; auto follows the encoder"

_CNN_SETTINGS = {"width", "dropout", "shortcut", "filters", "filter_widths"}
_RNN_SETTINGS = {"width", "dropout", "shortcut", "hidden", "layers", "readout", "batch_norm"}
_RNN_SETTINGS |= {"last_state"}
# The settings that each built-in reducer reads. They are not on the reducer classes, because
# options are validated before torch is imported.
_SETTINGS_BY_REDUCER: dict[Any, set[str]] = {
    **{name: set() for name in ("mean", "max", "attention")},
    **dict.fromkeys(("cnn", "mscnn"), _CNN_SETTINGS),
    **dict.fromkeys(("bilstm", "bigru", "lstm"), _RNN_SETTINGS),
    "transformer": {"width", "dropout", "layers", "positions", "last_state"},
}


@dataclass(frozen=True)
class SentenceSettings(Settings):
    """Segmentation into sentences or conversation turns."""

    min_segment_tokens: int = define_setting(8, "Tokens before punctuation can end a segment", 1)
    max_segment_tokens: int = define_setting(60, "Maximum tokens in a segment", 1)
    turns: str = define_choice(
        "Every line ends a segment; auto if lines have speakers", "auto", "yes", "no"
    )

    @property
    def segmentation_arguments(self) -> tuple[int, int, bool]:
        """The arguments of `text.tokenizer.tokenize` that follow the texts."""
        return self.min_segment_tokens, self.max_segment_tokens, self.turns == "yes"


@dataclass(frozen=True)
class LinearSettings(Settings):
    """The sparse linear model."""

    pair_weight: float = define_setting(0.4, "Scale of bigrams relative to unigrams", 0.001, 10)
    idf_cost: float = define_setting(0.5, "C of the SVM on IDF features", 1e-4, 1e4)
    ratio_cost: float = define_setting(0.7, "C of the SVM on naive Bayes ratios", 1e-4, 1e4)
    ratio_share: float = define_setting(0.6, "Weight of the naive Bayes SVM in the score", 0, 1)
    passes: int = define_setting(2, "SVM epochs; one more below 1,000 documents", 1, 100)
    pooling: bool = define_setting(True, "Add pooled segment scores to the document score")


@dataclass(frozen=True)
class ReducerSettings(Settings):
    """The modules that reduce a sequence of vectors to one vector."""

    aggregator: Any = define_reducer("The reducer from segments to a document")
    width: int = define_setting(64, "Output size of a CNN, RNN or Transformer", 1, 4096)
    filter_widths: tuple[int, ...] = define_setting((1, 2, 3), "CNN kernel sizes", 1, 64)
    filters: int = define_setting(32, "CNN filters for each kernel size", 1, 4096)
    hidden: int = define_setting(24, "RNN hidden size in each direction", 1, 4096)
    layers: int = define_setting(1, "RNN or Transformer layers", 1, 24)
    readout: str = define_choice("Pooling of RNN states", "max", "mean", "last", "attention")
    shortcut: bool = define_setting(False, "A CNN or RNN also projects the mean of its inputs")
    batch_norm: bool = define_setting(False, "Batch normalization after each RNN layer")
    positions: bool = define_setting(True, "Position embeddings in a Transformer")
    last_state: bool = define_setting(False, "Also try reading out only the last state")
    dropout: float = define_setting(0.0, "Dropout probability in the reducers", 0, 0.99)

    def get_unused_settings(self, reducers: set[Any]) -> set[str]:
        """Return the settings that none of `reducers` reads. A custom reducer may read any."""
        names = self.get_names() - {"aggregator"}
        return names.difference(*(_SETTINGS_BY_REDUCER.get(reducer, names) for reducer in reducers))


@dataclass(frozen=True)
class TrainingSettings(Settings):
    """The training loop of a network."""

    optimiser: str = define_choice("The optimizer", "adamw", "adam", "sgd")
    learning_rate: float = define_setting(0.0015, "Peak learning rate", 1e-9, 100)
    schedule: str = define_choice("Learning rate schedule", "linear", "constant", "plateau")
    max_grad_norm: float = define_setting(5.0, "Gradient clipping norm; 0 for no clipping")
    batch_documents: int = define_setting(64, "Maximum documents in a batch", 1)
    batch_tokens: int = define_setting(1 << 14, "Maximum tokens in a batch", 1)
    epochs: float = define_setting(2.5, "Training epochs")
    min_steps: int = define_setting(600, "Add epochs until there are this many steps")
    max_epochs: int = define_setting(30, "Limit on the epochs that min_steps can reach", 1)
    steps: int = define_setting(0, "Exact step count, overriding the three above; 0 for none")
    evaluation_count: int = define_setting(10, "Validation runs in training; 0 for one per epoch")
    patience: int = define_setting(4, "Early stopping patience, in validation runs; 0 for none")
    keep_best: str = define_choice("Validation metric that selects the weights", "accuracy", "loss")
    mixed_precision: bool = define_setting(True, "Train in bfloat16 where that is faster")

    def get_step_count(self, steps_per_epoch: int) -> int:
        """Return the total number of optimizer steps."""
        min_steps = min(self.min_steps, self.max_epochs * steps_per_epoch)
        return self.steps or max(math.ceil(self.epochs * steps_per_epoch), min_steps, 1)


@dataclass(frozen=True)
class WordSettings(Settings):
    """Word embeddings that are learned from the corpus."""

    word_reducer: Any = define_reducer("The reducer from words to a segment")
    flat: bool = define_setting(False, "The whole text is one segment")
    pairs: bool = define_setting(False, "Also embed bigrams")
    lemmas: bool = define_setting(False, "Drop single characters and lemmatize English words")
    embedding: int = define_setting(32, "Word embedding size", 1, 4096)
    embedding_spread: float = define_setting(0.03, "Standard deviation of initial embeddings")
    word_dropout: float = define_setting(0.05, "Probability of masking a word in training", 0, 0.99)
    xavier: bool = define_setting(False, "Xavier initialization for the other weights")
    embedding_learning_rate: float = define_setting(1.0, "Adagrad rate for embeddings", 0, 1000)
    adagrad_initial_accumulator: float = define_setting(1e-8, "Initial sum of squares", 1e-12)
    teacher: str = define_choice(
        "Distill fast; auto unless the corpus is huge", "auto", "yes", "no"
    )
    teacher_tokens: int = define_setting(4_000_000, "Maximum synthetic words for distillation")


@dataclass(frozen=True)
class EncoderSettings(Settings):
    """A pretrained encoder and its token windows."""

    encoder: str = define_setting(SMALL_ENCODER, "A Hugging Face name or a directory")
    window: int = define_setting(128, "Maximum text tokens in a window", 1)
    shift: int = define_setting(0, "Stride between windows, in tokens; 0 for no overlap")
    pooling: str = define_choice("Pooling of a window's tokens", "auto", "mean", "cls", "pooler")
    prefix: str = define_setting("auto", _PREFIX_HELP)
    precision: str = define_choice(_PRECISION_HELP, *_PRECISIONS)
    encoder_tokens: int = define_setting(4096, "Maximum tokens in one forward pass", 1)

    def __post_init__(self) -> None:
        if self.shift > self.window:
            raise InputError(
                f"The setting shift={self.shift} must not exceed window={self.window}: "
                "that would skip text."
            )


@dataclass(frozen=True)
class HeadSettings(Settings):
    """The classification head over window vectors."""

    features: str = define_choice("The aggregator's input", "vectors", "posteriors", "votes")
    classifier: bool = define_setting(True, "Learn a classifier; if false, predict the mean")
    start_as_mean: bool = define_setting(
        False, "The classifier is a residual on the mean posterior"
    )

    @property
    def corrects_mean(self) -> bool:
        return self.classifier and self.start_as_mean


@dataclass(frozen=True)
class TuningSettings(Settings):
    """Fine-tuning of the encoder under an aggregator."""

    tuning: str = define_choice("How the encoder is trained", "frozen", "windows", "end_to_end")
    tuning_tokens: int = define_setting(1_500_000, "Window tokens sampled; 0 for all", 0, 1e15)
    tuning_epochs: float = define_setting(1.0, "Fine-tuning epochs")
    tuning_min_steps: int = define_setting(500, "Use up to three epochs to reach this many steps")
    tuning_batch: int = define_setting(16, "Windows in a batch, or documents if end to end", 1)
    encoder_learning_rate: float = define_setting(
        1e-4, "Peak learning rate of the encoder", 1e-9, 1
    )
    tuning_dropout: float = define_setting(0.0, "Dropout probability in the encoder", 0, 0.99)
    tuning_embeddings: bool = define_setting(False, "Also train the encoder's token embeddings")
    tuning_seed: int = define_setting(0, "Seed of window tuning, independent of the run's seed")
    probe_learning_rate: float = define_setting(0.003, "Rate of the window classifier", 1e-9, 1)
    probe_tokens: int = define_setting(
        150_000, "Tokens for linear probing before tuning; 0 for none"
    )
    aggregator_documents: int = define_setting(
        2000, "Documents sampled for the aggregator after window tuning; 0 for all"
    )

    def get_unused_settings(self) -> set[str]:
        """Return the settings that have no effect with this value of `tuning`."""
        if self.tuning == "frozen":
            return self.get_names() - {"tuning"}
        if self.tuning == "end_to_end":
            probing = {"probe_learning_rate", "probe_tokens"}
            window_tuning = {"tuning_tokens", "tuning_min_steps", "tuning_seed"}
            return probing | window_tuning | {"aggregator_documents"}
        return set()


@dataclass(frozen=True)
class FinetuneSettings(Settings):
    """End-to-end fine-tuning with attention over passages."""

    encoder_learning_rate: float = define_setting(
        5e-5, "Peak learning rate of the encoder", 1e-9, 1
    )
    dropout: float = define_setting(0.1, "Dropout probability in the encoder", 0, 0.99)
    max_windows: int = define_setting(16, "Windows sampled from a document in a training step", 1)
    max_tokens: int = define_setting(0, "Limit on the tokens trained on; 0 for none", 0, 1e15)


@dataclass(frozen=True)
class CascadeSettings(Settings):
    """The frozen encoder that follows `fast`."""

    encoder: str = define_setting("auto", "A Hugging Face name or a directory; auto by language")
    window: int = define_setting(500, "Maximum text tokens in a window", 1)
    prefix: str = define_setting("auto", _PREFIX_HELP)
    precision: str = define_choice(_PRECISION_HELP, *_PRECISIONS)

    @property
    def encoding(self) -> EncoderSettings:
        return EncoderSettings(**vars(self))


@dataclass(frozen=True)
class ExcerptSettings(Settings):
    """The excerpts that a hybrid encodes."""

    second_encoder: str = define_setting("", "An additional encoder for the same excerpts")
    documents: int = define_setting(3000, "Maximum training documents to encode", 2)
    excerpt: int = define_setting(1100, "Approximate size of an excerpt, in bytes", 100)


@dataclass(frozen=True)
class SearchSettings(Settings):
    """The model search."""

    budget: float = define_field(600.0, "Seconds to spend, or a duration: 10m", parse_duration)
