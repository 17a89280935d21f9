"""A checkpoint belongs to the data that it was trained on."""

import pytest

from longfold.engines.recipes import get_recipe
from longfold.errors import InputError
from longfold.tasks.examples import RawExamples
from longfold.tasks.inference import infer_task
from longfold.training.data import make_training_data
from longfold.training.resume import manage_checkpoints


def open_checkpoints(directory, span_end, resume):
    spans = [[{"label": label, "start": 0, "end": span_end}] for label in "ab"]
    examples = RawExamples.from_partly_labelled(["one text", "another"], None, None, spans=spans)
    data = make_training_data(examples, examples.source_indices, infer_task(examples.labels), 0)
    return manage_checkpoints(data.context, get_recipe("finetune"), directory, resume)


def interrupt_run(directory, span_end):
    with open_checkpoints(directory, span_end, resume=False) as checkpoints:
        checkpoints.get_path("training").touch()
        raise KeyboardInterrupt


def test_resume_with_changed_spans_is_refused(tmp_path):
    with pytest.raises(KeyboardInterrupt):
        interrupt_run(tmp_path, span_end=3)
    with pytest.raises(InputError, match="other data"), open_checkpoints(tmp_path, 5, resume=True):
        pass
    with open_checkpoints(tmp_path, 3, resume=True) as checkpoints:
        assert checkpoints.list_files()
