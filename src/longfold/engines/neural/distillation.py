"""Distilling `fast` into a word network, before it trains on the true labels."""

import math
from dataclasses import replace

import numpy as np
import torch

from longfold.encoders.word_tokenizer import WordTokenizer
from longfold.engines.protocols import Corpus, FitContext
from longfold.engines.recipe_types import WordRecipe
from longfold.engines.teacher import Teacher, generate_synthetic_texts
from longfold.neural.batches import TokenizedExamples
from longfold.neural.network import HierarchicalNetwork
from longfold.neural.trainer import Trainer
from longfold.settings.parts import TrainingSettings
from longfold.text.tokenizer import TokenizedDocuments

_TEACHER_VECTOR_STD = 0.5
_FREQUENT_WORD_COUNT, _MAX_INITIAL_NOISE_SCALE = 25, 4
_LONG_DOCUMENT_BYTES = 5000  # far longer than a synthetic text
_MATCHING_SAMPLE_SIZE = 300
_LEARNING_RATE_SCALE = 0.3  # on the true labels, relative to the soft labels


@torch.no_grad()
def _initialize_embeddings(
    network: HierarchicalNetwork,
    teacher: Teacher,
    tokenizer: WordTokenizer,
    documents: TokenizedDocuments,
    seed: int,
) -> None:
    """Add the teacher's word vectors to the random embeddings.

    A frequent word gets more random noise, so that it is distinguishable where the teacher's vector
    is zero. A rare word would never unlearn that noise.
    """
    table = network.get_parameter("encoder.table.weight")
    counts = np.bincount(documents.segments.data.ravel(), minlength=len(table))
    table.mul_(
        torch.from_numpy(np.sqrt(counts / _FREQUENT_WORD_COUNT).clip(1, _MAX_INITIAL_NOISE_SCALE))[
            :, None
        ]
    )
    vectors = teacher.compute_word_vectors(tokenizer, table.shape[1], seed)
    table.add_(torch.from_numpy(vectors), alpha=_TEACHER_VECTOR_STD / float(vectors.std() + 1e-9))


def _get_synthetic_ratio(recipe: WordRecipe, documents: TokenizedDocuments) -> float:
    """Return the synthetic text to make, in corpus sizes: what plain training would read."""
    training, tokens = recipe.training, max(len(documents.segments.data), 1)
    steps_per_epoch = max(len(documents) / training.batch_documents, tokens / training.batch_tokens)
    epochs = training.get_step_count(math.ceil(steps_per_epoch)) / math.ceil(steps_per_epoch)
    return min(epochs, recipe.words.teacher_tokens / tokens)


def _make_soft_examples(
    recipe: WordRecipe,
    teacher: Teacher,
    tokenizer: WordTokenizer,
    documents: TokenizedDocuments,
    seed: int,
) -> TokenizedExamples:
    """Return the training and synthetic texts, with the teacher's probabilities."""
    texts = teacher.texts
    tokens, labels = [documents], [teacher.predict_soft_labels(texts)]
    for synthetic in generate_synthetic_texts(
        texts, recipe.sentences, _get_synthetic_ratio(recipe, documents), seed
    ):
        tokens.append(tokenizer.tokenize(synthetic))
        labels.append(teacher.predict_soft_labels(synthetic))
    return TokenizedExamples.from_nonempty(TokenizedDocuments.join(tokens), np.concatenate(labels))


@torch.no_grad()
def _match_logits(
    network: HierarchicalNetwork, trainer: Trainer, teacher: Teacher, tokenizer: WordTokenizer
) -> None:
    """Rescale the classifier so that its logits have the teacher's mean and standard deviation.

    The student learned mostly from short synthetic texts, so its errors add up in a long document.
    On short documents, only undoing the temperature is more accurate.
    """
    shuffled = np.random.default_rng(trainer.context.seed).permutation(len(teacher.texts))
    texts = teacher.texts.take(shuffled[:_MATCHING_SAMPLE_SIZE])
    sample = TokenizedExamples.from_nonempty(
        tokenizer.tokenize(texts), teacher.engine.score(texts).logits
    )
    if not len(sample):
        return
    student_logits = trainer.predict_logits(sample)
    teacher_logits = torch.from_numpy(sample.targets).to(student_logits)
    if teacher.task.is_single_label:
        student_logits, teacher_logits = (
            logits - logits.mean(dim=1, keepdim=True) for logits in (student_logits, teacher_logits)
        )
    student_mean, teacher_mean = student_logits.mean(dim=0), teacher_logits.mean(dim=0)
    scale = ((teacher_logits - teacher_mean).norm() + 1e-6) / (
        (student_logits - student_mean).norm() + 1e-6
    )
    network.get_parameter("classifier.weight").mul_(scale)
    network.get_parameter("classifier.bias").sub_(student_mean).mul_(scale).add_(teacher_mean)


def distill_teacher(
    recipe: WordRecipe,
    network: HierarchicalNetwork,
    tokenizer: WordTokenizer,
    context: FitContext,
    train: Corpus,
) -> TrainingSettings:
    """Train `network` on soft labels, and return the settings for training on the true labels."""
    training = recipe.training
    teacher = Teacher.fit(recipe.sentences, context, train)
    documents = tokenizer.tokenize(train.texts)
    _initialize_embeddings(network, teacher, tokenizer, documents, context.seed)
    examples = _make_soft_examples(recipe, teacher, tokenizer, documents, context.seed)
    one_epoch = replace(training, epochs=1, min_steps=0)
    trainer = Trainer(network, one_epoch, context)
    trainer.fit(examples, None, "Distilling")
    if np.median(train.texts.lengths) > _LONG_DOCUMENT_BYTES:
        _match_logits(network, trainer, teacher, tokenizer)
    else:
        for weights in network.classifier.parameters():
            weights.data *= teacher.median_temperature
    return replace(training, learning_rate=_LEARNING_RATE_SCALE * training.learning_rate)
