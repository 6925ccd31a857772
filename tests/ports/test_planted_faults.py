"""A slice of benchmarks/diff_faults.py."""

from pathlib import Path

import pytest

HEALTHY = [
    (model, kind)
    for model in ("cnn", "transformer", "recurrent")
    for kind in ("bfloat16", "onnx", "jax")
]
FAULTS = [
    ("cnn", "batch norm epsilon", "onnx"),
    ("cnn", "leaky relu", "jax"),
    ("cnn", "reflected padding", "bfloat16"),
    ("transformer", "layer norm epsilon", "jax"),
    ("transformer", "scaled by the width", "jax"),
    ("transformer", "tanh gelu", "onnx"),
    ("transformer", "heads interleaved", "torch"),
    ("recurrent", "gates swapped", "onnx"),
    ("recurrent", "dropout left on", "bfloat16"),
]


@pytest.fixture(scope="module")
def corpus():
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
        import diff_faults

        yield diff_faults


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("traces")


@pytest.mark.parametrize("values", [True, False], ids=["values", "statistics"])
@pytest.mark.parametrize(("model", "kind"), HEALTHY)
def test_a_healthy_port_raises_no_alarm(corpus, folder, model, kind, values):
    assert corpus.compare(folder, model, kind, values=values).outcome == "same"


@pytest.mark.parametrize(("model", "fault", "kind"), FAULTS)
def test_a_fault_is_placed(corpus, folder, model, fault, kind):
    modules = {row[:2]: row[2] for half in corpus.FAULTS.values() for row in half}
    result = corpus.compare(folder, model, kind, fault)
    assert corpus.is_placed(result, modules[model, fault]), result
