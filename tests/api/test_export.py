import subprocess
import sys

import corpora
import numpy as np
import pytest

import longfold
from longfold.neural.fixed_length import FixedLengthSequences

WITHOUT_TORCH = """
import sys
sys.modules.update(dict.fromkeys(["torch", "transformers", "onnx", "sklearn"]))
import longfold
print(longfold.load(sys.argv[1]).predict(["The rocket and comet of the orbit."]))
"""


@pytest.fixture(scope="module", params=["hft", "average"])
def network(request, tiny_encoder):
    settings = {"encoder": tiny_encoder} if request.param == "average" else {}
    return longfold.train(*corpora.make_single_label_corpus(150), request.param, set=settings)


def test_export_int8_reports_its_cost_and_runs_without_torch_in_any_batch(network, cli, write_csv):
    texts = corpora.make_single_label_corpus(30, seed=1)[0]
    network.save("model")
    result = cli(
        "export", "model", "-o", "small", "--int8", "--check", write_csv("new.csv", text=texts)
    )
    assert "on 30 documents" in result.out
    small = longfold.load("small")
    batched = small.predict_proba(texts)
    assert 0 < np.abs(batched - network.predict_proba(texts)).max() < 0.2
    np.testing.assert_allclose(
        np.vstack([small.predict_proba([t]) for t in texts]), batched, atol=1e-4
    )
    printed = subprocess.check_output([sys.executable, "-c", WITHOUT_TORCH, "small"], text=True)
    assert printed.strip() == "['space']"
    assert not any(
        b"longfold/engines" in array.tobytes() for array in small.engine.state_dict().values()
    )
    assert "already exported" in cli("export", "small", "-o", "again").err
    assert "the model itself" in cli("export", "model", "-o", "model").err


def test_export_with_a_wrong_graph_writes_nothing(monkeypatch, tmp_path):
    model = longfold.train(*corpora.make_single_label_corpus(60), "hft")
    monkeypatch.setattr(FixedLengthSequences, "pool", lambda self, mode: self.firsts())
    with pytest.raises(longfold.InputError, match="differs"):
        longfold.export(model, tmp_path / "out")
    assert not (tmp_path / "out").exists()
