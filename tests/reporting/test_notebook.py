import corpora
import polars as pl

TEXTS = ["The rocket and the comet.", "", "Roses and compost."]


def test_predictions_to_frame_has_the_predict_columns(model):
    predictions = model.predictions(TEXTS)
    pandas, polars = predictions.to_pandas(), predictions.to_polars(scores=True)
    assert list(pandas) == ["prediction", "confidence", "problem"]
    assert pandas["prediction"].isna().tolist() == [False, True, False]
    assert polars["prediction"].to_list() == ["space", None, "garden"]
    assert polars["score_space"][0] == predictions.confidence[0]
    assert model.predictions(TEXTS[:1]).to_polars().schema["problem"] == pl.String


def test_explanation_html_highlights_passages_and_escapes_markup(model, page):
    cue = "Today the rocket and the comet and the galaxy were near."
    page.set_content(model.explain(f"{corpora.MARKUP} and so on and on. {cue}")._repr_html_())
    assert "<script>alert(1)</script>" in page.inner_text("div")
    assert float(page.get_by_text(cue).get_attribute("title")) > 0
