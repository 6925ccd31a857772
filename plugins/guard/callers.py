"""Whether the code that has called a guarded function may go on to deal with a bad batch."""

import ast
import linecache
import re
from collections.abc import Callable
from functools import lru_cache
from types import FrameType

from tensorstep.core.source import parse_quietly

CHECKS = frozenset("isfinite isnan isinf is_finite is_nan is_inf nan_to_num nan_to_num_".split())

_LOOPS = (ast.For, ast.While, ast.AsyncFor)
_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Module)


def may_handle(frame: FrameType | None, is_users: Callable[[str], bool]) -> bool:
    """It may if a branch or a cleaning follows the call, before the loop around it goes round."""
    while frame is not None:
        filename = frame.f_code.co_filename
        if is_users(filename):
            source = "".join(linecache.getlines(filename, frame.f_globals))
            if (answer := _follows(source, frame.f_lineno or 0)) is not None:
                return answer
        elif not frame.f_code.co_filename.startswith("<") and CHECKS & set(frame.f_code.co_names):
            return True
        frame = frame.f_back
    return False


@lru_cache(maxsize=64)
def _follows(source: str, line: int) -> bool | None:
    """None if the answer lies with the function's own caller."""
    try:
        nodes = list(ast.walk(parse_quietly(source)))
    except (SyntaxError, ValueError, RecursionError):
        return None
    statements = [node for node in nodes if isinstance(node, ast.stmt)]
    around = [s for s in statements if s.lineno <= line <= (s.end_lineno or 0)]
    around.sort(key=lambda statement: statement.col_offset, reverse=True)
    scope: ast.AST = nodes[0]
    for statement in around:
        if _expects_harm(statement):
            return False
        if isinstance(statement, _LOOPS + _SCOPES):
            scope = statement
            break
    if any(_reacts(node) and getattr(node, "lineno", 0) >= line for node in ast.walk(scope)):
        return True
    return False if isinstance(scope, _LOOPS) else None


def _expects_harm(statement: ast.stmt) -> bool:
    heads: list[ast.expr | None] = [item.context_expr for item in getattr(statement, "items", ())]
    heads += [handler.type for handler in getattr(statement, "handlers", ())]
    return any(head and re.search(r"HarmError|BaseException", ast.unparse(head)) for head in heads)


def _reacts(node: ast.AST) -> bool:
    """A branch that only reports, as `if step % 10 == 0: print(loss)`, does not."""
    if isinstance(node, ast.If):
        calls = (s.value for s in node.body if isinstance(s, ast.Expr))
        reports = [c for c in calls if re.match(r"print|\w*\.?(log|info)", ast.unparse(c))]
        return len(reports) < len(node.body) or bool(node.orelse)
    name = getattr(node, "attr", "") or getattr(node, "id", "")
    return isinstance(node, ast.IfExp) or name.startswith("nan_to_num")
