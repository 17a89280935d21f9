import copy
import pickle
import sys

import corpora
import numpy as np
import pytest
import torch
from torch import nn

import longfold
from longfold import InputError
from longfold.encoders.word_tokenizer import WordTokenizer
from longfold.engines.neural.word_network import build_word_network
from longfold.engines.recipes import RECIPES, get_recipe
from longfold.neural.batches import TokenizedExamples
from longfold.neural.reducers import Reducer
from longfold.ragged import Ragged
from longfold.text.columns import as_texts
from longfold.text.tokenizer import TokenizedDocuments

TEXTS, LABELS = corpora.make_single_label_corpus(150)


class GatedSum(Reducer):
    def __init__(self, inputs, recipe):
        super().__init__(inputs, recipe)
        self.gate = nn.Linear(inputs, 1)

    def forward(self, batch):
        return batch.like(batch.data * self.gate(batch.data).sigmoid()).pool("sum")


def test_custom_reducer_trains_loads_and_pickles(tmp_path):
    model = longfold.train(TEXTS, LABELS, "hcnn", set={"word_reducer": GatedSum})
    model.save(tmp_path)
    assert longfold.load(tmp_path, reducers=[GatedSum]).predict(TEXTS) == LABELS
    assert pickle.loads(pickle.dumps(model)).predict(TEXTS) == LABELS
    with pytest.raises(InputError, match=r"GatedSum.*reducers="):
        longfold.load(tmp_path)


def test_reducers_of_different_recipes_combine():
    settings = {"word_reducer": "attention", "aggregator": "transformer"}
    assert longfold.train(TEXTS, LABELS, "hcnn", set=settings).predict(TEXTS) == LABELS


@pytest.mark.parametrize("name", [n for n, r in RECIPES.items() if r.paper and r.engine == "words"])
def test_paper_settings_train_and_explain(name):
    model = longfold.train(TEXTS[::5], LABELS[::5], name, paper=True, set={"steps": 2})
    assert (model.recipe.words.embedding, model.recipe.training.optimiser) == (200, "adam")
    assert [p.text for p in model.explain("A b c! Rockets flew. I").passages] == ["Rockets flew."]


def test_paper_preprocessing_keeps_lemmas_of_longer_words():
    texts = as_texts(["The mice were running! A b?", "the mouse be run"])
    tokens = WordTokenizer.fit(get_recipe("hft", paper=True), texts).tokenize(texts).by_document
    assert tokens[0].tolist() == tokens[1].tolist()


def test_flat_model_reads_every_token_of_long_text():
    texts = as_texts(["word " * 10_000, "", "word"])
    tokens = WordTokenizer.fit(get_recipe("textrnn"), texts).tokenize(texts)
    assert tokens.segments.lengths.tolist() == [3333, 3333, 3334, 1]


def test_activation_checkpointing_gives_same_gradients():
    reference = build_word_network(get_recipe("hcnn", {"word_dropout": 0}), 20, 3)
    checkpointed = copy.deepcopy(reference)
    checkpointed.max_tokens = 12
    segments = Ragged(np.arange(60)[:, None] % 20, np.arange(0, 61, 6))
    batch = TokenizedExamples(TokenizedDocuments(segments, np.array([0, 10])), np.zeros((1, 3)))
    for network in (reference, checkpointed):
        network(batch).logits.square().sum().backward()
    for expected, actual in zip(reference.parameters(), checkpointed.parameters(), strict=True):
        torch.testing.assert_close(expected.grad.to_dense(), actual.grad.to_dense())


def test_embed_returns_document_and_segment_vectors():
    model = longfold.train(TEXTS, LABELS, "hft")
    vectors = model.embed([TEXTS[0], ""])
    (spans, parts), (none, _) = model.embed_segments([TEXTS[0], ""])
    np.testing.assert_allclose(parts.mean(axis=0), vectors[0], atol=1e-6)
    assert " ".join(TEXTS[0][a:b] for a, b in spans) == TEXTS[0]
    assert not vectors[1].any()
    assert not len(none)


def test_embed_without_vectors_names_suitable_recipe(model):
    with pytest.raises(InputError, match="hft"):
        model.embed(TEXTS)


@pytest.mark.parametrize(
    ("recipe", "options", "cause"),
    [
        ("fast", {"paper": True}, "no published settings"),
        ("fast", {"device": "cuda"}, "only on the CPU"),
        ("hft", {"device": "abacus"}, "no device"),
        ("hft", {"set": {"aggregator": "rnn"}}, "no reducer 'rnn'"),
        ("hft", {"set": {"optimiser": "lion"}}, "takes 'adamw'"),
        (
            "hft",
            {"set": {"optimiser": "sgd", "embedding_learning_rate": 1}},
            "does not use 'embedding_learning_rate'",
        ),
        ("hft", {"resume": True}, "checkpoint"),
    ],
)
def test_unusable_option_raises_input_error(recipe, options, cause):
    with pytest.raises(InputError, match=cause):
        longfold.train(TEXTS, LABELS, recipe, **options)


def test_missing_extra_error_gives_install_command(monkeypatch):
    monkeypatch.delitem(sys.modules, "longfold.engines.neural.word_network")
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(InputError, match=r"pip install 'longfold\[neural\]'"):
        longfold.train(TEXTS, LABELS, "hft")


def test_unused_reducer_setting_raises_input_error():
    with pytest.raises(longfold.InputError, match="does not use 'hidden'"):
        longfold.train(["a", "b"], [0, 1], "hcnn", set={"hidden": 5, "filters": 5})
