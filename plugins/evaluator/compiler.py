"""Python expressions with tensors in backticks."""

import builtins
import re
from collections.abc import Mapping
from typing import NoReturn

import numpy as np

from tensorstep.core.errors import TensorstepError, describe, unknown
from tensorstep.core.source import silenced_warnings

# Strings are matched too, closed or not, so that a backtick inside one stays as it is.
_PIECES = re.compile(
    r"""(?P<quote>'{3}|"{3}|['"])(?:\\.|(?!(?P=quote))[^\\])*+(?P=quote)?|(?P<tensor>`[^`]*`?)""",
    re.DOTALL,
)


def _refuse_to_exit(*_: object) -> NoReturn:
    """Python's own would close the program's stdin."""
    raise TensorstepError("an expression cannot exit; the command `quit` does")


_ALWAYS = {"np": np, "nan": np.nan, "inf": np.inf, "exit": _refuse_to_exit, "quit": _refuse_to_exit}


class Expression:
    """Each tensor becomes a variable, so no part of a tensor's name is ever read as code."""

    def __init__(self, text: str) -> None:
        self._tensors: dict[str, str] = {}
        source = _PIECES.sub(self._stand_in, text).strip()
        if not source:
            raise TensorstepError("the expression is empty")
        try:
            with silenced_warnings():
                self._code = compile(source, "<expression>", "eval", dont_inherit=True)
        except (RecursionError, MemoryError):
            raise TensorstepError("the expression nests too deeply for Python") from None
        except (SyntaxError, ValueError) as error:
            cause = error.msg if isinstance(error, SyntaxError) else describe(error)
            hint = "; a tensor's name goes in backticks" if re.search(r"\w:\d", source) else ""
            raise TensorstepError(f"cannot read the expression {text!r}: {cause}{hint}") from None

    def __call__(self, names: Mapping[str, object]) -> object:
        try:
            # The program may have made either of these an exception.
            with np.errstate(all="ignore"), silenced_warnings():
                return eval(self._code, _Scope(names, self._tensors))
        except TensorstepError:
            raise
        except (Exception, SystemExit) as error:
            raise TensorstepError(describe(error)) from error

    def _stand_in(self, piece: re.Match[str]) -> str:
        if (key := piece["tensor"]) is None:
            return piece[0]
        if len(key) < 2 or not key.endswith("`"):
            raise TensorstepError(f"a backtick is not closed: {key}")
        variable = f"__tensor_{len(self._tensors)}__"
        self._tensors[variable] = key
        return f" {variable} "


class _Scope(dict[str, object]):
    """Globals that are looked up on use: comprehensions see them, and nothing unused is loaded."""

    def __init__(self, names: Mapping[str, object], tensors: Mapping[str, str]) -> None:
        self._names = names
        self._tensors = tensors

    def __missing__(self, name: str) -> object:
        key = self._tensors.get(name, name)
        for scope in (self._names, _ALWAYS, vars(builtins)):
            try:
                return scope[key]
            except KeyError:
                pass
        if key != name:
            raise TensorstepError(f"{key} cannot be used here")
        if f"`{name}`" in self._names:
            raise TensorstepError(f"no variable named {name!r}; the tensor is `{name}`")
        raise TensorstepError(unknown("variable", name, [*self._names, "np"]))
