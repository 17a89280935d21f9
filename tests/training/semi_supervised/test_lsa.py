import inbox
import numpy as np
import pytest

from longfold.text.columns import as_texts
from longfold.training.semi_supervised.lsa import LsaModel


def test_lsa_components_match_exact_svd():
    lsa, documents = LsaModel.fit(as_texts(inbox.make_messages(300)[0]), seed=0)
    _, singular_values, components = np.linalg.svd(documents.tfidf.toarray(), full_matrices=False)
    assert lsa.singular_values[:3] == pytest.approx(singular_values[:3], rel=0.01)
    assert np.linalg.norm(components[:3] @ lsa.components[:, :3], axis=0) == pytest.approx(
        1, abs=0.02
    )


def test_embed_descriptions_is_near_matching_documents():
    texts, labels = inbox.make_messages(200)
    lsa, documents = LsaModel.fit(as_texts([*texts, ""]), seed=0)
    names = lsa.embed_descriptions(as_texts(["Shipping", "zzz qqq"])).vectors
    nearest = np.argsort(-documents.vectors @ names[0])[:30]
    assert [labels[row] for row in nearest].count("shipping") >= 27
    assert not names[1].any()
    assert not documents.vectors[-1].any()


def test_lsa_without_spaces_uses_character_bigrams():
    texts = [f"{word}{chr(0x5000 + number)}" for number in range(20) for word in ("会社", "社会")]
    vectors = LsaModel.fit(as_texts(texts), seed=0)[1].vectors
    assert not np.allclose(vectors[0], vectors[1], atol=0.1)
