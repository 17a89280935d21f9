import csv
import io

import corpora
import pyarrow.parquet as pq
import pytest

import longfold


def test_audit_lists_wrong_labels_first_with_their_rows(cli, write_csv):
    texts, labels = corpora.make_single_label_corpus(300)
    labels[3], labels[20], labels[250] = "", "space", "garden"
    texts[250] = "=1+1 " + texts[250]
    data = write_csv("train.csv", id=[f"d{n}" for n in range(300)], text=texts, label=labels)
    rows = list(csv.DictReader(io.StringIO(cli("audit", data).out)))
    issues = {(row["id"], row["row"], row["label"], row["suggested"]) for row in rows[:2]}
    assert issues == {("d20", "21", "space", "garden"), ("d250", "251", "garden", "space")}
    assert any(row["opening"].startswith("'=1+1") for row in rows)
    assert cli("audit", data, "-o", "issues.parquet", "--limit", 1).status == 0
    assert len(pq.read_table("issues.parquet")) == 1
    assert cli("audit", data, "-o", data).status == 2


def test_audit_conflicting_duplicates_refer_to_each_other():
    texts, labels = corpora.make_single_label_corpus(90)
    issues = longfold.audit(
        [*texts, texts[0], texts[1], "", ""], [*labels, "music", "garden", "music", "space"]
    )
    assert [(issue.index, issue.conflicts_with) for issue in issues] == [(90, 0), (0, 90)]


def test_audit_multilabel_finds_a_missing_label():
    texts, labels = corpora.make_multilabel_corpus(300)
    row = next(row for row, row_labels in enumerate(labels) if len(row_labels) == 2)
    first = longfold.audit(
        texts, [row_labels[: 2 - (n == row)] for n, row_labels in enumerate(labels)]
    )[0]
    assert (first.index, first.suggested) == (row, labels[row])


def test_audit_scores_documents_beyond_the_held_out_sample(monkeypatch):
    monkeypatch.setattr("longfold.engines.sparse.featurization._MAX_HELD_OUT_DOCUMENTS", 90)
    monkeypatch.setattr("longfold.engines.sparse.featurization.BATCH_BYTES", 2000)
    texts, labels = corpora.make_single_label_corpus(600)
    labels[:200:20] = ["space"] * 10
    assert {issue.index for issue in longfold.audit(texts, labels)[:10]} == set(range(0, 200, 20))


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet"])
def test_audit_clean_labels_writes_an_empty_table(cli, write_csv, tmp_path, suffix):
    texts, labels = corpora.make_single_label_corpus(90)
    result = cli("audit", write_csv("train.csv", text=texts, label=labels), "-o", f"out.{suffix}")
    assert (result.status, "Likely label errors: 0." in result.err) == (0, True)
    assert (tmp_path / f"out.{suffix}").exists()


def test_audit_rare_class_is_not_flagged_for_its_low_probability():
    texts, labels = corpora.make_noisy_corpus(3000, positive_fraction=0.03)
    flagged_labels = [issue.label for issue in longfold.audit(texts, labels)]
    assert flagged_labels.count("space") < 0.3 * labels.count("space")


def test_audit_repeated_text_does_not_hide_wrong_labels():
    """No other fold has the text, so each copy is a confident held-out error."""
    texts, labels = corpora.make_single_label_corpus(300)
    labels[20], labels[250] = "space", "garden"
    issues = longfold.audit([*texts, *["Orbit rocket comet."] * 900], [*labels, *["music"] * 900])
    assert {20, 250} <= {issue.index for issue in issues}


def test_audit_near_duplicate_with_another_label_is_a_conflict():
    texts, labels = corpora.make_single_label_corpus(90)
    issues = longfold.audit([*texts, texts[0].upper() + " "], [*labels, "music"])
    assert (issues[0].index, issues[0].conflicts_with) == (90, 0)
