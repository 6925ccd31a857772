"""How well `diff` places planted faults, and whether healthy pairs raise an alarm.

    python benchmarks/diff_faults.py [--statistics] [--half first|second] [--keep FOLDER]

Run A is the healthy model in PyTorch. Run B has the fault, and is PyTorch again, bfloat16, an ONNX
export or a JAX port. A fault is placed if A's op is the faulty one or its direct consumer.
"""

import argparse
import contextlib
import io
import tempfile
import warnings
from collections import Counter
from functools import partial
from pathlib import Path

import torch
from diff_models import MODELS, build

import tensorstep as ts
from tensorstep.plugins.diff.api import diff

KINDS = ("torch", "bfloat16", "onnx", "jax")
# The model, the fault, and the modules of the faulty op and its direct consumer.
FAULTS = {
    "first": [
        ("cnn", "transposed weight", "conv2 bn2"),
        ("cnn", "batch norm epsilon", "bn1 act1"),
        ("cnn", "leaky relu", "act1 pool"),
        ("cnn", "reflected padding", "conv2 bn2"),
        ("cnn", "dropout left on", "drop head"),
        ("transformer", "transposed weight", "second.out second.skip1"),
        ("transformer", "layer norm epsilon", "second.norm2 second.up"),
        ("transformer", "tanh gelu", "second.act second.down"),
        ("transformer", "no causal mask", "second.attend second.merge"),
        ("transformer", "heads interleaved", "second.merge second.out"),
        ("recurrent", "transposed weight", "recur join"),
        ("recurrent", "gates swapped", "lstm feed recur"),
        ("recurrent", "relu for tanh", "act gate"),
        ("recurrent", "layer norm epsilon", "norm head"),
        ("recurrent", "dropout left on", "drop feed recur"),
    ],
    # These were written after the tolerances had been fixed.
    "second": [
        ("cnn", "average pooling", "pool conv2 skip"),
        ("cnn", "padding on one side", "conv2 bn2"),
        ("cnn", "batch statistics", "bn2 skip"),
        ("cnn", "skip subtracted", "skip act2"),
        ("cnn", "gelu for silu", "act2 mean"),
        ("transformer", "large epsilon", "second.norm1 second.qkv"),
        ("transformer", "scaled by the width", "second.attend second.merge"),
        ("transformer", "mask off by one", "second.attend second.merge"),
        ("transformer", "heads reversed", "second.merge second.out"),
        ("transformer", "relu for gelu", "second.act second.down"),
        ("recurrent", "forget bias added", "lstm feed recur"),
        ("recurrent", "wrong first state", "recur blend"),
        ("recurrent", "transposed gate", "gate squash"),
        ("recurrent", "hard sigmoid", "squash blend"),
        ("recurrent", "gate inverted", "blend recur"),
    ],
}


def record(folder, name, kind, fault=None, *, values=True, seed=0):
    """The path of a trace, which is recorded unless it is there."""
    path = Path(folder, f"{name}-{kind}-{fault}-{values}-{seed}.tstep".replace(" ", "_"))
    if not path.exists():
        with warnings.catch_warnings(action="ignore"), contextlib.redirect_stderr(io.StringIO()):
            call = _prepared(name, kind, fault, seed)
            with ts.record(path, values=values):
                call()
    return path


def _prepared(name, kind, fault, seed):
    model, batch = build(name, fault, seed)
    if kind == "bfloat16":
        return partial(model.bfloat16(), batch.bfloat16() if batch.is_floating_point() else batch)
    if kind == "onnx":
        import onnxruntime

        torch.onnx.export(model, (batch,), file := io.BytesIO(), input_names=["x"], dynamo=False)
        return partial(
            onnxruntime.InferenceSession(file.getvalue()).run, None, {"x": batch.numpy()}
        )
    if kind == "jax":
        import jax
        from diff_ports import PORTS, convert

        batch = batch.permute(0, 2, 3, 1) if name == "cnn" else batch
        port = jax.jit(partial(PORTS[name], fault=fault))
        return partial(port, convert(model.state_dict()), jax.numpy.asarray(batch.numpy()))
    return partial(model, batch)


def compare(folder, name, kind, fault=None, **options):
    healthy = record(folder, name, "torch", **options)
    return diff(healthy, record(folder, name, kind, fault, **options))


def is_placed(result, modules):
    return result.outcome == "differs" and result.divergence.a.scope in modules.split()


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--statistics", action="store_true", help="record no values")
    parser.add_argument("--half", choices=FAULTS, help="only these faults")
    parser.add_argument("--seeds", type=int, default=2, help="of each healthy pair")
    parser.add_argument("--keep", help="a folder in which the traces are kept for the next time")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        run = partial(compare, args.keep or scratch, values=not args.statistics)
        pairs = [(n, k, seed) for n in MODELS for k in KINDS for seed in range(args.seeds)]
        alarms = [(p, r) for p in pairs if (r := run(*p[:2], seed=p[2])).outcome != "same"]
        for pair, result in alarms:
            print("  alarm:", *pair, result.summary)
        print(f"healthy pairs: {len(alarms)} alarms in {len(pairs)}")
        for half in [args.half] if args.half else FAULTS:
            placed = Counter()
            for name, fault, modules in FAULTS[half]:
                for kind in KINDS:
                    result = run(name, kind, fault)
                    placed[kind] += is_placed(result, modules)
                    if not is_placed(result, modules):
                        print(f"  missed: {name}, {fault}, {kind}: {result.summary}")
            total = len(FAULTS[half]) * len(KINDS)
            shares = ", ".join(f"{kind} {placed[kind]}" for kind in KINDS)
            print(f"{half} half: {placed.total()} of {total} placed ({shares})")


if __name__ == "__main__":
    main()
