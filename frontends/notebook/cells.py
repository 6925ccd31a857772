"""Runs the body of a `%%tensorstep` cell as IPython would have run it alone."""

import ast
import io
import linecache
import re
import sys
from contextlib import suppress
from functools import partial
from inspect import CO_COROUTINE
from traceback import walk_stack
from typing import Any

from tensorstep.core.capture.run import Run
from tensorstep.core.display import cell_name
from tensorstep.core.errors import TensorstepError
from tensorstep.core.source import without_our_frames

_KEEP = "_tensorstep_keep"
_COMPILING_MAGIC = re.compile(rb"get_ipython\(\)\.run_(cell|line)_magic\('(time|timeit|prun)'")
_MOST_ITEMS = 1000  # of a result that is turned into text; IPython shows no more


class Cell:
    """`result` is the value of its last expression, once it has run."""

    def __init__(self, shell: Any, body: str) -> None:
        self.result: object = None
        self._shell = shell
        blank = "\n" * (_lines_above(shell, body) - 1)
        source = f"# %%tensorstep\n{blank}{shell.transform_cell(body)}"
        self._filename = _file_for(shell, source)
        flags = shell.compile.flags | ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
        tree = compile(source, self._filename, "exec", flags | ast.PyCF_ONLY_AST, dont_inherit=True)
        self._source = source.encode()
        if shell.ast_node_interactivity != "none":
            self._source = _keeping_last_value(self._source, tree.body)
        self._code = compile(self._source, self._filename, "exec", flags, dont_inherit=True)
        if self._code.co_flags & CO_COROUTINE:
            raise TensorstepError("a cell magic cannot await; use `with ts.watch():` in this cell")

    def execute(self, run: Run) -> BaseException | None:
        """Run it from the start of `run` to its end, and return what it raised."""
        namespace = self._shell.user_ns
        run.start(sys._getframe())
        if _COMPILING_MAGIC.search(self._source):
            run.gap("NumPy ops written directly in another magic were not seen")
        error = None
        try:
            code = self._code
            for tracer in run.tracers.values():
                code = tracer.prepare(code, self._source)
            namespace[_KEEP] = partial(self._keep, run)
            exec(code, self._shell.user_global_ns, namespace)
        except BaseException as raised:
            error = raised
        namespace.pop(_KEEP, None)
        run.finish(error)
        return error

    def _keep(self, run: Run, as_text: Any, value: object) -> None:
        """What a cell shows is its result, as what a script prints last is."""
        self.result = value
        is_long = isinstance(value, list | tuple | dict | set) and len(value) > _MOST_ITEMS
        if value is not None and not is_long:
            with suppress(Exception):  # IPython reports a repr that fails
                run.tell("displayed", as_text(value))


def _lines_above(shell: Any, body: str) -> int:
    """The magics, and the blank lines that IPython's transformation drops."""
    running, code = shell.displayhook.exec_result, body.strip()
    whole = running.info.raw_cell.rstrip() if running else ""
    above = whole.removesuffix(code) if whole.endswith(code) else "\n" + body[: body.find(code)]
    return max(str(above).count("\n"), 1)


def _file_for(shell: Any, source: str) -> str:
    """IPython turns the cell into one call of the magic. The body takes the place of that call."""
    for frame, _ in walk_stack(sys._getframe()):
        filename = frame.f_code.co_filename
        if cell_name(filename):
            lines = linecache.getlines(filename)
            if len(lines) > 1 or not "".join(lines).startswith("get_ipython().run_cell_magic("):
                break
            linecache.cache[filename] = (
                len(source),
                None,
                io.StringIO(source).readlines(),
                filename,
            )
            return filename
    return str(shell.compile.cache(source, shell.execution_count))


def _keeping_last_value(source: bytes, statements: list[ast.stmt]) -> bytes:
    """Backends instrument source text, so this edits text, and moves no line."""
    if not statements or not isinstance(last := statements[-1], ast.Expr):
        return source
    lines = source.splitlines(keepends=True)
    start, end = (
        sum(map(len, lines[: (line or 1) - 1])) + (column or 0)
        for line, column in ((last.lineno, last.col_offset), (last.end_lineno, last.end_col_offset))
    )
    if source[end:].lstrip().startswith(b";"):  # IPython's way to hide a result
        return source
    # The text is made in the cell's own code, where backends see values leave.
    opening = f'{_KEEP}(lambda value: f"{{value!r}}", ('.encode()
    return source[:start] + opening + source[start:end] + b"))" + source[end:]


def as_from_the_cell(shell: Any, error: BaseException) -> BaseException:
    """Make IPython show the traceback without the frames of the magic."""
    traceback = without_our_frames(error).__traceback__
    if not isinstance(error, SyntaxError | SystemExit):
        render = shell.InteractiveTB.structured_traceback
        shown_as(error, render(type(error), error, traceback, tb_offset=0))
    return error


def shown_as(error: BaseException, lines: list[str]) -> BaseException:
    with suppress(AttributeError):
        vars(error).setdefault("_render_traceback_", partial(list, lines))
    return error
