import shlex
import threading
from dataclasses import replace
from types import SimpleNamespace

import corpora
import encoders
import numpy as np
import pytest

import longfold
from longfold.engines import backends, recipes
from longfold.engines.cascade.finetune import FinetuneEngine
from longfold.engines.protocols import HeldOutScores, Scores
from longfold.engines.registry import get_engine_type
from longfold.tasks.examples import RawExamples
from longfold.tasks.inference import infer_task
from longfold.text.columns import as_texts
from longfold.training import hybrid_trials, search
from longfold.training.data import make_training_data
from longfold.training.selection import Trial, ValidationScores, select_best_trial


@pytest.fixture
def run_search(tiny_encoder):
    def train(count=300, **options):
        options = {"encoder": tiny_encoder, "set": {"window": 100}, "budget": "1h"} | options
        return longfold.train(*corpora.make_unseen_word_corpus(count), **options)

    return train


@pytest.fixture(scope="module")
def encoder_directories(tmp_path_factory):
    sizes, root = {"small": 32, "other": 48, "large": 64}, tmp_path_factory.mktemp("encoders")
    return [encoders.make_encoder("bert", root / name, hidden_size=sizes[name]) for name in sizes]


@pytest.fixture
def default_encoders(encoder_directories, monkeypatch):
    small, other, large = encoder_directories
    monkeypatch.setattr(recipes, "ENGLISH_ENCODERS", (small, other))
    monkeypatch.setattr(search, "LARGE_ENCODER", large)


@pytest.fixture
def trials(monkeypatch):
    """Every trial that a search fits."""
    recorded, record_trial = [], search.BudgetSearch._record_trial

    def record_and_keep(*arguments):
        recorded.append(record_trial(*arguments))
        return recorded[-1]

    monkeypatch.setattr(search.BudgetSearch, "_record_trial", record_and_keep)
    return recorded


@pytest.fixture
def few_first_documents(monkeypatch):
    monkeypatch.setattr(search, "_FIRST_DOCUMENTS", 20)


def make_context(texts, labels):
    examples = RawExamples.from_labelled(texts, labels, None)
    task = infer_task(examples.labels)
    return make_training_data(examples, np.arange(len(texts)), task, 0).context


@pytest.mark.usefixtures("default_encoders")
def test_search_on_cpu_follows_fixed_order_and_trials_replay(trials, cli, write_csv, monkeypatch):
    monkeypatch.setattr(search, "_FIRST_DOCUMENTS", 60)
    monkeypatch.setattr(ValidationScores, "has_lower_loss", lambda *_: True)
    for module in (search, hybrid_trials):
        monkeypatch.setattr(module, "EXCERPT_SIZES", (100, 2000))
    texts, labels = corpora.make_unseen_word_corpus(150)
    data = write_csv("train.csv", text=texts, label=labels)
    assert cli("train", data, "-o", "found", "--budget", "1h", "--set", "window=100").status == 0
    tried = longfold.load("found").validation["tried"]
    assert [row["model"] for row in tried] == [
        "fast",
        "hybrid, small on 60 × 100 bytes",
        "hybrid, other on 60 × 100 bytes",
        "hybrid, other on 60 × 2,000 bytes",
        "hybrid, other and small on 60 × 2,000 bytes",
        "hybrid, other and small on 150 × 2,000 bytes",
        "hybrid, large on 60 × 2,000 bytes",
        "hybrid, large and small on 60 × 2,000 bytes",
        "hybrid, large and small on 150 × 2,000 bytes",
    ]
    for row in tried:
        assert row["value"] == pytest.approx(min(tried[0]["value"] + row["gain"], 1))
    for trial in (trials[3], trials[-1]):
        assert (
            cli("train", data, "-o", "again", *recipes.to_cli_arguments(trial.recipe)).status == 0
        )
        replayed, expected = (
            engine.score(as_texts(texts)).logits
            for engine in (longfold.load("again").engine, trial.engine)
        )
        np.testing.assert_allclose(replayed, expected, atol=1e-2)


@pytest.fixture
def finetune_small_corpora(monkeypatch):
    monkeypatch.setattr(search, "_MIN_FINETUNE_DOCUMENTS", 0)
    recipe = recipes.get_recipe(recipes.FINETUNE, {"min_steps": 0, "epochs": 1})
    monkeypatch.setitem(recipes.RECIPES, recipes.FINETUNE, recipe)


@pytest.mark.usefixtures("finetune_small_corpora")
def test_search_on_cpu_ends_with_token_limited_finetune_that_replays(
    run_search, trials, cli, write_csv
):
    assert run_search(150).validation["not_tried"] == []
    assert [trial.recipe.name for trial in trials] == ["fast", "hybrid", "finetune"]
    assert trials[-1].recipe.finetuning.max_tokens > 0
    texts, labels = corpora.make_unseen_word_corpus(150)
    data = write_csv("train.csv", text=texts, label=labels)
    assert (
        cli("train", data, "-o", "again", *recipes.to_cli_arguments(trials[-1].recipe)).status == 0
    )
    assert longfold.load("again").recipe == trials[-1].recipe


@pytest.mark.usefixtures("default_encoders", "finetune_small_corpora")
@pytest.mark.parametrize(("training_cost", "expected"), [(1, "other"), (1e12, "small")])
def test_search_on_gpu_fits_one_hybrid_then_largest_affordable_finetune(
    training_cost, expected, encoder_directories, run_search, monkeypatch
):
    monkeypatch.setattr(recipes, "DEFAULT_ENCODER", encoder_directories[0])
    monkeypatch.setattr(recipes, "BASE_ENCODER", encoder_directories[1])
    monkeypatch.setattr(search, "_TRAINING_COST", training_cost)
    # Only the search sees a GPU. The encoders still run on the CPU.
    gpu_backends = SimpleNamespace(**vars(backends) | {"resolve_device": lambda *_: "cuda"})
    monkeypatch.setattr(search, "backends", gpu_backends)
    titles = [row["model"] for row in run_search(150, encoder=None).validation["tried"]]
    assert titles == ["fast", "hybrid, large on 150 × 1,100 bytes", f"finetune, {expected}"]


@pytest.mark.usefixtures("finetune_small_corpora")
def test_search_records_why_finetune_is_skipped(run_search, monkeypatch):
    assert "too few labels" in run_search(60).validation["not_tried"][0]
    monkeypatch.setattr(search, "_TRAINING_COST", 1e12)
    assert run_search(150).validation["not_tried"] == ["finetune: there was not enough time."]
    monkeypatch.setattr(backends, "is_torch_installed", lambda: False)
    assert run_search(150).validation["not_tried"] == ["finetune: it needs the neural extra."]


def test_search_with_spans_keeps_finetune_for_better_evidence(tiny_encoder, monkeypatch):
    def rank_last_passage_first(self, passages):
        return np.arange(len(passages))[:, None] * np.ones(2)

    # Every text ends with the marked passage, which only the stand-in for `finetune` knows.
    monkeypatch.setattr(FinetuneEngine, "score_passages", rank_last_passage_first)
    monkeypatch.setattr(search, "_MIN_FINETUNE_SPANS", 150)
    recipe = recipes.get_recipe(recipes.FINETUNE, {"steps": 1})
    monkeypatch.setitem(recipes.RECIPES, recipes.FINETUNE, recipe)
    texts, labels = corpora.make_noisy_corpus(150)
    spans = [
        [{"label": label, "start": len(text) + 2, "end": 2 * len(text) + 2}]
        for text, label in zip(texts, labels, strict=True)
    ]
    texts = [f"{text}\n\n{text}" for text in texts]
    options = {"encoder": tiny_encoder, "set": {"window": 100}, "budget": "1h"}
    assert longfold.train(texts, labels, spans=spans, **options).recipe.name == "finetune"


@pytest.mark.usefixtures("default_encoders", "few_first_documents")
def test_search_variants_without_gain_are_not_built_on(run_search, trials, monkeypatch):
    monkeypatch.setattr(ValidationScores, "has_lower_loss", lambda *_: False)
    monkeypatch.setattr(search, "_GROWTH", 2)
    monkeypatch.setattr(backends, "is_torch_installed", lambda: False)
    run_search(900, encoder=None)
    grown = [trial.title for trial in trials[4:-2]]
    assert grown
    assert all(title.startswith("hybrid, small on") for title in grown)
    assert "900" not in grown[-1]


def test_train_command_prints_options_that_reproduce_the_model(cli, write_csv, tiny_encoder):
    texts, labels = corpora.make_unseen_word_corpus(300)
    data = write_csv("train.csv", text=texts, label=labels)
    options = "--encoder", tiny_encoder, "--set", "window=100"
    output = cli("train", data, "-o", "found", "--budget", "1h", *options).out
    selected_model = longfold.load("found")
    assert selected_model.recipe.name == "hybrid"
    arguments = next(line for line in output.splitlines() if "again" in line).partition(": ")[2]
    assert cli("train", data, "-o", "again", *shlex.split(arguments)).status == 0
    replayed = longfold.load("again").predict_proba(texts)
    np.testing.assert_allclose(replayed, selected_model.predict_proba(texts), atol=1e-3)


def test_search_interrupted_keeps_best_model_so_far(run_search):
    names = []

    def interrupt_at_second_model(model):
        names.append(model.recipe.name)
        if len(names) == 2:
            raise KeyboardInterrupt

    assert run_search(on_improvement=interrupt_at_second_model).recipe.name == "hybrid"
    assert names == ["fast", "hybrid", "hybrid"]


@pytest.mark.usefixtures("few_first_documents")
def test_search_discards_trial_on_far_fewer_documents(run_search, monkeypatch):
    monkeypatch.setattr(Trial, "is_significantly_better", lambda _, other: other.title == "fast")
    assert run_search().recipe.excerpts.documents > 50


def test_search_with_valid_selects_on_it(run_search):
    """The encoder helps only with the odd documents, which the second validation set lacks."""
    texts, labels = corpora.make_unseen_word_corpus(200, seed=1)
    assert run_search(valid=(texts, labels)).recipe.name == "hybrid"
    model = run_search(valid=([*texts[::2], "no such class"], [*labels[::2], "other"]))
    assert model.recipe.name == "fast"
    assert len(model.validation["tried"]) > 1


def test_search_small_corpus_starts_with_long_excerpts(run_search, trials, monkeypatch):
    for module in (search, hybrid_trials):
        monkeypatch.setattr(module, "EXCERPT_SIZES", (100, 2000, 4000))
    run_search(60)
    assert [trial.recipe.excerpts.excerpt for trial in trials[1:]] == [2000]


def test_search_few_labels_escalates_every_document(run_search):
    model = run_search(60, valid=corpora.make_unseen_word_corpus(30, seed=1))
    assert (model.recipe.name, model.validation["documents"]) == ("hybrid", 30)
    assert model.explain("rocket orbit comet galaxy").escalated


def test_search_records_skipped_trials(run_search, tmp_path):
    for options, reason in [({"budget": 2}, "enough time"), ({"encoder": tmp_path}, "Cannot load")]:
        model = run_search(**options)
        assert model.recipe.name == "fast"
        assert reason in model.validation["not_tried"][0]


@pytest.mark.usefixtures("default_encoders")
def test_search_hanging_download_times_out(run_search, monkeypatch):
    release, download = threading.Event(), search._download_encoder

    def download_with_short_timeout(name, timeout):
        assert timeout < 1800 or "small" in name
        download(name, 0.01 if name == search.LARGE_ENCODER else timeout)

    def hang_on_large_encoder(name):
        return name != search.LARGE_ENCODER or release.wait()

    monkeypatch.setattr(search, "_download_encoder", download_with_short_timeout)
    monkeypatch.setattr(search, "resolve_encoder_directory", hang_on_large_encoder)
    validation = run_search(encoder=None).validation
    release.set()
    assert validation["chosen"].startswith("hybrid")
    assert validation["not_tried"][0] == f"{search.LARGE_ENCODER}: there was not enough time."


def test_search_skips_memory_errors_but_raises_others(run_search, monkeypatch):
    def load_with_error(*_):
        raise error

    monkeypatch.setattr(backends, "load_pretrained_encoder", load_with_error)
    error = MemoryError()
    assert "not enough memory" in run_search().validation["not_tried"][0]
    error = RuntimeError("a bug")
    with pytest.raises(RuntimeError, match="a bug"):
        run_search()


@pytest.mark.usefixtures("finetune_small_corpora")
def test_search_with_split_by_bounds_refit_by_budget(run_search, monkeypatch, caplog):
    def time_out_refit(recipe, context, fit=FinetuneEngine.fit):
        deadlines.append(context.deadline)
        if len(deadlines) > 1:
            raise TimeoutError
        return fit(recipe, context)

    deadlines = []
    monkeypatch.setattr(FinetuneEngine, "fit", time_out_refit)
    monkeypatch.setattr(
        search,
        "select_best_trial",
        lambda trials: max(trials, key=lambda t: t.recipe.trains_in_steps),
    )
    model = run_search(170, split_by=range(170))
    assert deadlines[1] - deadlines[0] == pytest.approx(1800, abs=150)  # the second half of 1h
    assert model.recipe.name == "finetune"
    assert "not trained on the latest documents" in caplog.text


def test_search_with_split_by_refits_on_all_documents(run_search):
    validation = run_search(60, split_by=range(60)).validation
    assert [validation[key] for key in ("method", "documents", "trained_on")] == ["latest", 6, 60]


@pytest.mark.usefixtures("few_first_documents")
def test_search_mostly_empty_documents_still_fits_a_hybrid(tiny_encoder):
    texts, labels = corpora.make_unseen_word_corpus(300)
    corpus = [" " * n for n in range(1, 190)] + texts, labels[:189] + labels
    model = longfold.train(*corpus, budget="1h", encoder=tiny_encoder, set={"window": 100})
    assert model.validation["tried"][1]["model"].startswith("hybrid")


def test_select_best_trial_keeps_slower_model_only_for_significant_gain():
    context = make_context([f"text {n}" for n in range(1000)], [0, 1] * 500)

    def make_trial(wrong_rows, seconds, name="fast"):
        logits, rows = context.corpus.y_true * 2.0, np.arange(1000)
        logits[wrong_rows] = logits[wrong_rows, ::-1]
        held_out = HeldOutScores(Scores(logits, rows < 0), context.corpus, rows, [], rows)
        return Trial("", recipes.get_recipe(name), None, held_out, seconds, context, None)

    fastest, lucky = make_trial(slice(0, 200), 1), make_trial(slice(300, 495), 9)
    better = make_trial(slice(0, 150), 99)
    assert select_best_trial([lucky, fastest]) is fastest
    assert select_best_trial([make_trial(slice(300, 495), 0, "blend"), fastest]) is fastest
    assert select_best_trial([better, lucky, fastest]) is better
    gain = replace(better, metric="macro_f1").compute_gain(fastest)
    assert gain == pytest.approx((0.05, 0.007), abs=0.002)


@pytest.mark.parametrize("name", ["hft", "average"])
def test_fit_past_deadline_raises_timeout(name, tiny_encoder, monkeypatch):
    monkeypatch.setenv("LONGFOLD_CACHE_GB", "0")
    context = make_context(*corpora.make_single_label_corpus(30))
    recipe = recipes.get_recipe(name, {} if name == "hft" else {"encoder": tiny_encoder})
    with pytest.raises(TimeoutError):
        get_engine_type(recipe, context.task).fit(recipe, replace(context, deadline=0))


def test_train_budget_with_fixed_recipe_raises():
    with pytest.raises(longfold.InputError, match="does not take a `budget`"):
        longfold.train(["a", "b"], [0, 1], "hcnn", budget=10)
