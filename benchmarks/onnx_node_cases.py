"""Recording and stepping on onnx's own node test cases, which the installed package generates.

A case counts if plain onnxruntime passes it. Recording passes if the values in the trace file are
the expected ones. Stepping passes if the program gets the expected outputs although every tensor is
replaced by itself on the way, so that each node runs alone and nothing comes from the plain run.
"""

import argparse
import contextlib
import gc
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnx.backend.test.loader import load_model_tests

import tensorstep as ts
from tensorstep.core.capture.run import Run
from tensorstep.core.capture.settings import Settings
from tensorstep.core.registry import Registry
from tensorstep.core.trace.opening import open_trace

TARGET = 0.99
REGISTRY = Registry()


def load_cases():
    with warnings.catch_warnings(action="ignore"):
        return load_model_tests(kind="node")


def as_numpy(item):
    if isinstance(item, onnx.TensorProto):
        return onnx.numpy_helper.to_array(item)
    return np.asarray(item) if isinstance(item, np.generic) else item


def assert_same(found, expected, case):
    if isinstance(expected, list):
        assert len(found) == len(expected)
        for one, other in zip(found, expected, strict=True):
            assert_same(one, as_numpy(other), case)
    elif not isinstance(expected, np.ndarray):
        assert found == expected
    elif expected.dtype.kind in "OU":
        assert found.tolist() == expected.tolist()
    else:
        assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
        np.testing.assert_allclose(found, expected, rtol=case.rtol, atol=case.atol)


class Trial:
    def __init__(self, case):
        self.case = case
        options = onnxruntime.SessionOptions()
        options.log_severity_level, options.intra_op_num_threads = 4, 1
        self.session = onnxruntime.InferenceSession(case.model.SerializeToString(), options)
        inputs, outputs = case.data_sets[0]
        names = [each.name for each in case.model.graph.input]
        self.feeds = dict(zip(names, map(as_numpy, inputs), strict=False))
        self.expected = list(map(as_numpy, outputs))

    def plain(self):
        assert_same(self.session.run(None, self.feeds), self.expected, self.case)

    def recording(self):
        with tempfile.TemporaryDirectory() as folder:
            with running(output=(path := Path(folder, "case.tstep")), values=True):
                self.plain()
            trace = open_trace(path, REGISTRY)
            for output, expected in zip(self.case.model.graph.output, self.expected, strict=True):
                tensor = trace[output.name]
                if tensor.dtype not in ("string", "variant"):  # a trace holds only numbers
                    assert_same(tensor.value(), expected, self.case)

    def stepping(self):
        def replace(op):
            for value in (*op.inputs, *op.outputs):
                if (array := value.array()) is not None:
                    value.replace(array)

        def is_node(site):
            return site.op != "run" and site.role is not ts.Role.VARIABLE

        with running() as run:
            run.add(ts.Watch(is_node, before=replace, after=replace, replaces=True))
            found = self.session.run(None, self.feeds)
        assert_same(found, self.expected, self.case)


@contextlib.contextmanager
def running(**settings):
    """As `ts.record` does, but for loading the plugins anew, which takes longer than a case."""
    run = Run(REGISTRY, Settings(keep_going=True, **settings))
    run.start(sys._getframe(2))
    try:
        yield run
    finally:
        run.finish()
    allowed = ("what happens inside", "random nodes")
    gaps = [gap for gap in run.outcome.gaps if not gap.startswith(allowed)]
    assert not gaps, gaps


def passed_by_plain(cases):
    for case in cases:
        with contextlib.suppress(Exception):
            (trial := Trial(case)).plain()
            yield trial


def failure_of(attempt):
    try:
        attempt()
    except Exception as error:
        return f"{type(error).__name__}: {' '.join(str(error).split())[:200]}"
    return None


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="only the cases whose names hold one of these")
    names = parser.parse_args().names or [""]
    cases = [case for case in load_cases() if any(name in case.name for name in names)]
    gc.freeze()  # each run goes through the objects that the collector knows
    total, passed = 0, {"recording": 0, "stepping": 0}
    for trial in passed_by_plain(cases):
        total += 1
        for mode in passed:
            if failure := failure_of(getattr(trial, mode)):
                print(f"{mode} fails {trial.case.name}: {failure}", flush=True)
            else:
                passed[mode] += 1
    print(f"plain onnxruntime passes {total:,} of {len(cases):,} cases")
    for mode, count in passed.items():
        verdict = "met" if count >= TARGET * total else "MISSED"
        print(f"{mode:10}{count:6,}  {count / total:.2%}  target {TARGET:.0%}: {verdict}")
    return any(count < TARGET * total for count in passed.values())


if __name__ == "__main__":
    sys.exit(main())
