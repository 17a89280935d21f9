"""Recipe settings that several benchmarks use."""

# The peers train without distillation, and a shared teacher would hide how networks differ.
NO_TEACHER = {"teacher": "no"}
ONE_EPOCH = NO_TEACHER | {"epochs": 1, "min_steps": 0, "evaluation_count": 1}

FROZEN_ENCODER = {"tuning": "frozen", "window": 128, "start_as_mean": False}
# The procedure of Pappagari et al.: the window classifier and the aggregator are randomly
# initialized, and the aggregator trains on every document.
PAPPAGARI_STAGES = {
    "probe_tokens": 0,
    "tuning_min_steps": 0,
    "aggregator_documents": 0,
    "start_as_mean": False,
    "last_state": False,
    "precision": "float32",
}


def to_set_options(settings):
    return [f"--set={key}={value}" for key, value in settings.items()]
