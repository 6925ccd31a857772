"""The ONNX backend: `tensorstep run MODEL.onnx`, and programs that call onnxruntime."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from importlib.util import find_spec
from typing import TYPE_CHECKING

from tensorstep.core.errors import TensorstepError
from tensorstep.core.extensions import Backend, RunOption
from tensorstep.core.hookspecs import hookimpl

if TYPE_CHECKING:
    from tensorstep.core.capture.run import Run
    from tensorstep.core.capture.tracer import Tracer
    from tensorstep.core.registry import Registry


@hookimpl
def tensorstep_backends() -> list[Backend]:
    return [_backend()]


@hookimpl
def tensorstep_cli() -> list[RunOption]:
    return [RunOption("--input", _arguments, _check)]


def _backend() -> Backend:
    return Backend("onnx", "onnxruntime", _attach, suffix=".onnx", load=_load)


def _attach(run: Run) -> Tracer:
    _require("onnx")
    from tensorstep.plugins.backends.onnx.tracer import OnnxTracer

    return OnnxTracer(run)


def _load(path: str, options: Namespace) -> Callable[[Run], object]:
    _require("onnx", "onnxruntime")
    from tensorstep.plugins.backends.onnx.target import Target

    return Target(path, options.onnx_inputs or (), options.onnx_dims or ()).execute


def _require(*packages: str) -> None:
    if missing := " and ".join(name for name in packages if not find_spec(name)):
        raise TensorstepError(f"ONNX models need {missing}: pip install 'tensorstep[onnx]'")


def _arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("for MODEL.onnx").add_argument
    add(
        "--input",
        dest="onnx_inputs",
        action="append",
        metavar="[NAME=]FILE",
        help="an input from a .npy or .pb file, or several from an .npz (default: random ones)",
    )
    add(
        "--dim",
        dest="onnx_dims",
        action="append",
        metavar="NAME=SIZE",
        help="a symbolic size of the random inputs (default: 1); repeatable",
    )


def _check(registry: Registry, args: Namespace) -> None:
    is_model = args.module is None and any(map(_backend().runs, args.program[:2]))
    if (args.onnx_inputs or args.onnx_dims) and not is_model:
        raise TensorstepError("--input and --dim are for `tensorstep run MODEL.onnx`")
