"""Made-up messages whose topics have many words each, so that a few labels show only some."""

import random

CLASSES = ["billing", "shipping", "faults"]


def make_random_words(seed, count):
    rng = random.Random(seed)
    return ["".join(rng.choices("bcdfghklmnprtvz", k=7)) for _ in range(count)]


WORDS = {label: [label, *make_random_words(label, 150)] for label in CLASSES}
FILLER = make_random_words("filler", 60)


def make_message(rng, label):
    class_words = rng.choices(WORDS[label], [8] + [1] * 150, k=6)
    words = [
        *class_words,
        *rng.choices(WORDS[rng.choice(CLASSES)][1:], k=1),
        *rng.choices(FILLER, k=8),
    ]
    rng.shuffle(words)
    return " ".join(words) + "."


def make_messages(count, class_weights=(1, 1, 1), seed=0):
    rng = random.Random(seed)
    labels = rng.choices(CLASSES, class_weights, k=count)
    return [make_message(rng, label) for label in labels], labels


def keep_first_labels(labels, count):
    return [*labels[:count], *[None] * (len(labels) - count)]


def compute_accuracy(model, class_weights=(1, 1, 1)):
    return model.evaluate(*make_messages(400, class_weights, seed=99))["accuracy"]
