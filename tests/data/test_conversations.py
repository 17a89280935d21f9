import json
import random
from pathlib import Path

import corpora
import numpy as np
import pytest

import longfold

TEXTS, LABELS = corpora.make_single_label_corpus(45)
CONVERSATIONS = [
    [("Agent", "Hello"), ("Caller", text), *[("Agent", "Yes"), ("Caller", "Bye")] * 5]
    for text in TEXTS
]
LINES = [
    "\n".join(f"{speaker}: {utterance}" for speaker, utterance in conversation)
    for conversation in CONVERSATIONS
]
OPTIONS = "--document-id call --speaker who --order turn".split()  # noqa: SIM905


@pytest.fixture
def turns(write_csv):
    """Shuffled, with each conversation's label on one of its rows."""
    rows = [
        (call, turn, speaker, utterance, LABELS[call] if turn == call % 12 else "", turn * 7)
        for call, conversation in enumerate(CONVERSATIONS)
        for turn, (speaker, utterance) in enumerate(conversation)
    ]
    random.Random(0).shuffle(rows)
    columns = dict(
        zip(
            ["call", "turn", "who", "text", "label", "seconds"],
            map(list, zip(*rows, strict=True)),
            strict=True,
        )
    )
    write_csv("turns.csv", **columns)
    return columns


def test_conversation_segments_follow_turns():
    model = longfold.train(LINES, LABELS)
    assert [p.text for p in model.explain("Agent: Hi\nCaller: Rocket").passages] == [
        "Agent: Hi",
        "Caller: Rocket",
    ]
    assert longfold.train(TEXTS, LABELS).recipe.settings()["turns"] == "no"


def test_lines_lists_and_turn_tables_give_same_predictions(cli, turns, write_csv):
    assert cli("train", "turns.csv", "-o", "model", *OPTIONS).status == 0
    model = longfold.load("model")
    expected = model.predictions(LINES)
    assert expected.labels == LABELS

    def predict_confidence(name):
        assert cli("predict", "model", name, "-o", "out.jsonl").status == 0
        rows = list(map(json.loads, Path("out.jsonl").read_text().splitlines()))
        assert "seconds" not in rows[0]
        return [row["confidence"] for row in sorted(rows, key=lambda row: int(row.get("call", 0)))]

    lists = [
        [{"role": speaker, "content": utterance} for speaker, utterance in conversation]
        for conversation in CONVERSATIONS
    ]
    Path("lists.json").write_text(
        json.dumps([{"messages": conversation} for conversation in lists])
    )
    write_csv("lists.csv", text=list(map(json.dumps, lists)))
    for name in ("turns.csv", "lists.json", "lists.csv"):
        np.testing.assert_allclose(predict_confidence(name), expected.confidence)
    np.testing.assert_allclose(model.predict_proba(lists), expected.probabilities)


@pytest.mark.parametrize(
    ("column", "cell", "cause"),
    [
        ("label", "cooking", "conflicting values"),
        ("call", " ", "Every turn"),
        ("turn", "first", "order"),
    ],
)
def test_invalid_turn_raises_with_cause(cli, turns, write_csv, column, cell, cause):
    turns[column][turns["label"].index("")] = cell
    write_csv("turns.csv", **turns)
    result = cli("train", "turns.csv", "-o", "model", *OPTIONS)
    assert result.status == 2
    assert cause in result.err
