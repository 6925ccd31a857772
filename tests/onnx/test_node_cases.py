"""A sample of onnx's own node test cases. benchmarks/onnx_node_cases.py runs them all."""

import re
import runpy
from pathlib import Path

BENCHMARK = Path(__file__).parents[2] / "benchmarks" / "onnx_node_cases.py"
AWKWARD = re.compile(
    r"test_(if|loop|scan|optional_get|lstm_defaults|resize_upsample_sizes_nearest$)"
)


def test_recording_and_stepping_give_the_expected_outputs():
    script = runpy.run_path(str(BENCHMARK))
    cases = script["load_cases"]()
    sample = [c for n, c in enumerate(cases) if AWKWARD.match(c.name) or not n % 50]
    # Stepping rounds to float16 after each node, where a plain run on the CPU does not.
    trials = list(script["passed_by_plain"](c for c in sample if "16_" not in c.name[9:]))
    failures = [
        (trial.case.name, failure)
        for trial in trials
        for attempt in (trial.recording, trial.stepping)
        if (failure := script["failure_of"](attempt))
    ]
    assert len(trials) > 30 and not failures
