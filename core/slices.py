"""Reads `NAME[SLICES]`. Slices are parsed, and never evaluated."""

import ast
from contextlib import suppress
from typing import Any

import numpy as np

from tensorstep.core.errors import TensorstepError, UnknownTensorError, describe
from tensorstep.core.manual import tensor_names
from tensorstep.core.mapped import release
from tensorstep.core.model import Array
from tensorstep.core.session import Session
from tensorstep.core.source import parse_quietly
from tensorstep.core.trace.pairing import split_side
from tensorstep.core.trace.trace import Tensors, Trace, TraceTensor
from tensorstep.core.wording import format_type

_UNREADABLE = (SyntaxError, ValueError, TypeError, RecursionError, MemoryError)
_MOST_BRACKETS = 100  # in a tensor's name
_SPAN = 1 << 25  # bytes


def split_slices(trace: Trace, text: str) -> tuple[str, str]:
    """A tensor's name, and the slices after it. The name may have brackets of its own."""
    brackets = [at for at, character in enumerate(text) if character == "["][:_MOST_BRACKETS]
    cuts = [len(text), *reversed(brackets)]
    cut = next((at for at in cuts if trace.names.parse(text[:at])), None)
    if cut is None:
        cut = cuts[1] if text.endswith("]") and len(cuts) > 1 else len(text)
    return text[:cut], text[cut:]


def executions_and_slices(session: Session, text: str) -> tuple[Tensors, str]:
    """What `NAME[SLICES]` means; with two traces open, also `b:NAME[SLICES]`."""
    trace, text = split_side(text, session.trace, session.pairing)
    name, slices = split_slices(trace, text)
    try:
        return trace.executions(name), slices
    except UnknownTensorError as error:
        if session.pairing and name not in trace and name in session.pairing.b:
            hint = f"{session.pairing.labels[1]} has one, which is b:{name} here"
            raise UnknownTensorError(f"no tensor named {name!r}; {hint}") from error
        if name not in session.variables():
            raise
        hint = f"{name} is a variable of the program, which `eval {name}` shows"
        raise UnknownTensorError(f"no tensor named {name!r}; {hint}") from error


def paired_names(session: Session, word: str) -> list[str]:
    """The completion of a command that also takes `a:NAME` and `b:NAME`."""
    names = tensor_names(session, word)
    if session.pairing and word.startswith(("a:", "b:")):
        trace = session.pairing.b if word[0] == "b" else session.trace
        names += [word[:2] + name for name in trace.tensors.names() if " " not in name]
    return names


def sliced(array: Array, slices: str) -> Array:
    """For slices that are known to fit."""
    for index in _read_slices(slices):
        array = np.asarray(array[index])
    return array


def sliced_value(tensor: TraceTensor, slices: str) -> Array:
    first, *others = _read_slices(slices) or [...]
    try:
        array = tensor.value(first)
        for index in others:
            array = np.asarray(array[index])
    except (IndexError, TypeError, ValueError, OverflowError) as error:
        form = format_type(tensor.dtype, tensor.shape)
        cause = describe(error).partition(": ")[2]
        raise TensorstepError(f"cannot take {slices} of {tensor.name}, {form}: {cause}") from None
    return _gathered(np.asarray(array))


def _gathered(array: Array) -> Array:
    """A copy of a few elements that lie far apart: all at once, they would map the whole file."""
    if array.nbytes > _SPAN or not array.ndim:
        return array
    axis = int(np.argmax(np.abs(array.strides) * (np.array(array.shape) - 1)))
    if (length := _SPAN // (abs(array.strides[axis]) or 1) + 1) >= array.shape[axis]:
        return array
    parts = []
    for part in np.split(array, range(length, array.shape[axis], length), axis):
        parts.append(part.copy())
        release(array)
    return np.concatenate(parts, axis)


def _read_slices(text: str) -> list[Any]:
    """The indices in `[1, ::-2][...]`."""
    indices = []
    with suppress(*_UNREADABLE):
        (statement,) = parse_quietly(f"_{text}").body
        node = statement.value if isinstance(statement, ast.Expr) else None
        while isinstance(node, ast.Subscript):
            indices.append(_index(node.slice))
            node = node.value
        if isinstance(node, ast.Name):
            return indices[::-1]
    raise TensorstepError(
        f"cannot read the slice {text}: it takes numbers, :, ..., None and lists; "
        "`eval` takes any expression"
    )


def _index(node: ast.expr | None) -> Any:
    if node is None or ast.unparse(node) in ("np.newaxis", "newaxis"):
        return None
    if isinstance(node, ast.Tuple):
        return tuple(map(_index, node.elts))
    if isinstance(node, ast.Slice):
        return slice(_index(node.lower), _index(node.upper), _index(node.step))
    return ast.literal_eval(node)
