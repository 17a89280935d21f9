import pytest

from longfold.engines.recipes import DEFAULT_ENCODER, MULTILINGUAL_ENCODER, get_recipe
from longfold.engines.resolve_defaults import resolve_defaults
from longfold.text.columns import as_texts


@pytest.mark.parametrize(
    ("options", "document_count", "class_count", "teacher", "pairs"),
    [
        ({}, 1000, 5, "yes", True),
        ({}, 250_000, 5, "no", False),
        ({}, 1000, 500, "no", False),
        ({"settings": {"teacher": "yes"}}, 250_000, 5, "yes", True),
        ({"settings": {"teacher": "no"}}, 1000, 5, "no", False),
        ({"settings": {"teacher": "no", "pairs": True}}, 1000, 5, "no", True),
        ({"paper": True}, 1000, 5, "no", False),
    ],
)
def test_resolve_defaults_teacher_selects_matching_defaults(
    options, document_count, class_count, teacher, pairs
):
    recipe, texts = get_recipe(get_recipe("hcnn", **options)), as_texts(["a"] * document_count)
    words = resolve_defaults(recipe, texts, class_count, None).words
    assert (words.teacher, words.pairs) == (teacher, pairs)


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("hybrid", "it is very good", DEFAULT_ENCODER),
        ("hybrid", "очень вкусно", MULTILINGUAL_ENCODER),
        ("tobert", "it is very good", "sentence-transformers/all-MiniLM-L6-v2"),
        ("tobert", "очень вкусно", MULTILINGUAL_ENCODER),
        ("blend", "очень вкусно", MULTILINGUAL_ENCODER),
        ("auto", "it is very good", "auto"),
        ("auto", "очень вкусно", MULTILINGUAL_ENCODER),
    ],
)
def test_resolve_defaults_encoder_follows_language(name, text, expected):
    recipe = resolve_defaults(get_recipe(name), as_texts([text]), 2, None)
    assert recipe.encoder_settings.encoder == expected
