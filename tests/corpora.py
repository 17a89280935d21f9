"""Small synthetic corpora whose labels follow from inserted keywords."""

import random

TOPICS = {
    "garden": ["roses", "compost", "seedling", "mulch"],
    "music": ["violin", "chorus", "melody", "tempo"],
    "space": ["orbit", "rocket", "comet", "galaxy"],
}
FILLER = ["the", "and", "of", "with", "near", "after", "some", "many", "said", "today", "place"]
MARKUP = "</script><script>alert(1)</script><img src=x onerror=alert(2)><!-- {data} \"'&amp;"


def make_sentence(rng, cues=()):
    words = [*rng.choices(FILLER, k=9), *cues]
    rng.shuffle(words)
    return " ".join(words).capitalize() + "."


def make_document(rng, topics):
    sentences = [make_sentence(rng) for _ in range(rng.randint(1, 2))]
    sentences += [make_sentence(rng, rng.choices(TOPICS[topic], k=3)) for topic in topics]
    rng.shuffle(sentences)
    return " ".join(sentences)


def make_single_label_corpus(count, classes=3, seed=0):
    """Sorted by label, as files often are."""
    rng, names = random.Random(seed), list(TOPICS)[:classes]
    labels = sorted(names[index % classes] for index in range(count))
    return [make_document(rng, [label]) for label in labels], labels


def make_multilabel_corpus(count, seed=0):
    rng = random.Random(seed)
    labels = [sorted(rng.sample(list(TOPICS), rng.randint(0, 2))) for _ in range(count)]
    return [make_document(rng, topics) for topics in labels], labels


def disguise_word(word, number):
    """To a bag of words and stems this is one new word. An encoder splits it at the separator."""
    return f"{number}\N{AEGEAN WORD SEPARATOR LINE}{word}"


def make_unseen_word_corpus(count, seed=0):
    """Half the documents name their topic in disguised words of their own."""
    rng, labels = random.Random(seed), [list(TOPICS)[index % 3] for index in range(count)]
    cues = [TOPICS[label] for label in labels]
    numbers = iter(rng.sample(range(10_000, 100_000), 4 * count))
    for index in range(1, count, 2):
        cues[index] = [disguise_word(cue, next(numbers)) for cue in cues[index]]
    return [make_sentence(rng, keywords * 2) for keywords in cues], labels


def make_noisy_corpus(count, positive_fraction=0.5, seed=0):
    """Two classes that overlap: each cue is of the document's own topic three times in four.

    `positive_fraction` of the documents are about space.
    """
    rng, texts, labels = random.Random(seed), [], []
    for index in range(count):
        label, other = (
            ("space", "garden") if index < positive_fraction * count else ("garden", "space")
        )
        topics = rng.choices([label, other], [3, 1], k=rng.randint(2, 7))
        texts.append(" ".join(make_sentence(rng, [rng.choice(TOPICS[topic])]) for topic in topics))
        labels.append(label)
    return texts, labels
