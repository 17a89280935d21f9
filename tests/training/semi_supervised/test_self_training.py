import random

import numpy as np

from longfold.text.columns import as_texts
from longfold.training.semi_supervised import self_training
from longfold.training.semi_supervised.lsa import LsaModel

CLASS_COUNT = 12


def test_predict_from_encoder_with_few_vectors_keeps_term_accuracy():
    rng, labels = random.Random(0), np.arange(1500) % CLASS_COUNT

    def make_word(label):
        topic = label if rng.random() < 0.3 else rng.randrange(CLASS_COUNT)
        return f"t{topic}w{rng.randrange(40)}"

    texts = [" ".join(make_word(label) for _ in range(30)) for label in labels]
    lsa, documents = LsaModel.fit(as_texts(texts), seed=0)
    names = lsa.embed_descriptions(
        as_texts([f"t{label}w0 t{label}w1" for label in range(CLASS_COUNT)])
    )
    no_labels = self_training.LabelledSubset(
        documents, np.eye(CLASS_COUNT, dtype=bool)[labels]
    ).make_empty()
    similarity, mentions = self_training.compute_description_similarity(documents, names)
    term_probabilities = self_training.predict_from_descriptions(
        documents, similarity, mentions, no_labels
    )

    encoded_names = np.eye(CLASS_COUNT, dtype=np.float32)
    noise = np.random.default_rng(0).normal(0, 0.3, (64, CLASS_COUNT)).astype(np.float32)
    encoded = encoded_names[labels[:64]] + noise
    joint_probabilities = self_training.predict_from_encoder(
        documents, similarity, encoded, encoded_names, no_labels
    )
    term_accuracy, joint_accuracy = (
        np.mean(each.argmax(axis=1) == labels) for each in (term_probabilities, joint_probabilities)
    )
    assert term_accuracy > 0.8
    assert joint_accuracy > term_accuracy - 0.03
