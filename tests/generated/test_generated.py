"""A slice of what benchmarks/generated.py runs."""

import pytest

from tests.generated.opinions import disagreements
from tests.generated.specs import generate

RECURRENT = 30  # the first seed with an LSTM


@pytest.mark.parametrize("seed", [*range(1, 11), RECURRENT])
def test_a_generated_spec_agrees_with_check_with_itself_and_with_keras(seed, tmp_path):
    assert list(disagreements(generate(seed), tmp_path)) == []


def test_the_reference_notices_a_wrong_update(tmp_path, monkeypatch):
    spec = generate(1) | {"runtime": {}}
    spec["stages"][0]["optimizer"] = {"type": "SGD", "learning_rate": 0.1, "momentum": 0.9}
    monkeypatch.setattr("tfpipe.backend.optimizers.optimizer.apply_fused", lambda *arguments: None)
    found = {line.split(":")[0] for line in disagreements(spec, tmp_path)}
    assert {"check", "train, Keras"} <= found
