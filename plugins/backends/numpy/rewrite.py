"""Rewrites a module's syntax tree so that its operators and calls go through probes."""

import ast
import copy
import operator
import re
from collections.abc import Callable, Iterator, Sequence
from types import CodeType
from typing import Any, TypeVar

import numpy as np

from tensorstep.core.source import parse_quietly, silenced_warnings
from tensorstep.plugins.backends.numpy.calls import NEVER_OPS
from tensorstep.plugins.backends.numpy.probes import Probe
from tensorstep.plugins.backends.numpy.shortcuts import Shortcuts

_OPERATORS = {
    ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.Div: "truediv", ast.FloorDiv: "floordiv",
    ast.Mod: "mod", ast.Pow: "pow", ast.MatMult: "matmul", ast.BitAnd: "and", ast.BitOr: "or",
    ast.BitXor: "xor", ast.LShift: "lshift", ast.RShift: "rshift", ast.Lt: "lt", ast.LtE: "le",
    ast.Gt: "gt", ast.GtE: "ge", ast.Eq: "eq", ast.NotEq: "ne", ast.USub: "neg",
    ast.Invert: "invert",
}  # fmt: skip
# These decorators compile a function from its bytecode.
_COMPILERS = re.compile(r"jit|numba|vectorize|stencil|cfunc|overload|intrinsic|kernel|compile")
_LOAD_NUMPY = frozenset("numpy scipy pandas sklearn matplotlib torch tensorflow keras jax".split())
_PLACEHOLDER = "\0tensorstep "
_Node = TypeVar("_Node", bound=ast.AST)
_Function = ast.FunctionDef | ast.AsyncFunctionDef


def instrument(source: str | bytes | ast.Module, filename: str, flags: int = 0) -> CodeType:
    """The module's code, with its probes among its constants, so that it needs no new name."""
    tree = source if isinstance(source, ast.Module) else parse_quietly(source)
    rewriter = _Rewriter(tree)
    tree = ast.fix_missing_locations(rewriter.visit(tree))
    with silenced_warnings():
        code = compile(tree, filename, "exec", flags, dont_inherit=True)
    return _with_probes(code, rewriter.constants)


def is_instrumented(code: CodeType) -> bool:
    return any(type(constant) is Probe for constant in code.co_consts)


def _with_probes(code: CodeType, probes: dict[str, object]) -> CodeType:
    def fill(constant: object) -> object:
        if isinstance(constant, CodeType):
            return _with_probes(constant, probes)
        return probes.get(constant, constant) if isinstance(constant, str) else constant

    return code.replace(co_consts=tuple(map(fill, code.co_consts)))


class _Rewriter(ast.NodeTransformer):
    def __init__(self, tree: ast.Module) -> None:
        self.constants: dict[str, object] = {}  # by the text that holds their place
        self._shortcuts = Shortcuts(tree, self._constant)
        self._passed_on: set[ast.expr] = set()  # operands of operators
        # A call of the module's own function is no op, and recursion must stay off the C stack.
        defined = (n.name for n in ast.walk(tree) if isinstance(n, _Function | ast.ClassDef))
        self._own = {
            name for name in defined if name not in vars(np) and not hasattr(np.ndarray, name)
        }
        aliases = (node for node in ast.walk(tree) if isinstance(node, ast.alias))
        self._imported = {alias.asname or alias.name.partition(".")[0] for alias in aliases}
        self._counts_loops = True
        self._in_class = False

    # Scopes

    def visit_FunctionDef(self, node: _Function) -> ast.AST:
        if any(_COMPILERS.search(ast.unparse(decorator)) for decorator in node.decorator_list):
            return node
        suspends = isinstance(node, ast.AsyncFunctionDef) or any(
            isinstance(inner, ast.Yield | ast.YieldFrom) for inner in ast.walk(node)
        )
        return self._scope(node, counts_loops=not suspends, in_class=False)

    visit_AsyncFunctionDef = visit_FunctionDef

    def visit_ClassDef(self, node: ast.ClassDef) -> ast.AST:
        return self._scope(node, counts_loops=False, in_class=True)

    def _scope(
        self, node: _Function | ast.ClassDef, *, counts_loops: bool, in_class: bool
    ) -> ast.AST:
        outside = self._counts_loops, self._in_class
        self._counts_loops, self._in_class = counts_loops, in_class
        node.body = self.generic_visit(ast.Module(node.body, [])).body  # type: ignore[attr-defined]
        self._counts_loops, self._in_class = outside
        return node

    def visit_Import(self, node: ast.Import | ast.ImportFrom) -> ast.AST | list[ast.stmt]:
        name = node.names[0].name if isinstance(node, ast.Import) else node.module or ""
        if name.partition(".")[0] not in _LOAD_NUMPY:
            return node
        return [ast.copy_location(ast.Expr(_invoke(self._probe(), "importing", [])), node), node]

    visit_ImportFrom = visit_Import

    def visit_AnnAssign(self, node: ast.AnnAssign) -> ast.AST:
        node.value = node.value and self.visit(node.value)
        return node

    def visit_ExceptHandler(self, node: ast.ExceptHandler) -> ast.AST:
        self.generic_visit(node)
        if not isinstance(node.body[-1], ast.Raise):
            caught = ast.Expr(_invoke(self._probe(), "caught", []))
            node.body.insert(0, ast.copy_location(caught, node.body[0]))
        return node

    def visit_match_case(self, node: ast.match_case) -> ast.AST:
        pattern, node.pattern = node.pattern, ast.MatchAs()
        self.generic_visit(node)
        node.pattern = pattern
        return node

    def visit_For(self, node: ast.For | ast.While) -> ast.AST | list[ast.stmt]:
        if not self._counts_loops:
            return self.generic_visit(node)
        self._counts_loops = False  # an inner loop is never the outermost
        self.generic_visit(node)
        self._counts_loops = True
        probe = self._probe()
        enter, iterate, leave = (
            ast.copy_location(ast.Expr(_invoke(probe, method, [])), node)
            for method in ("enter", "iterate", "leave")
        )
        node.body.insert(0, iterate)
        return [enter, ast.copy_location(ast.Try([node], [], [], [leave]), node)]

    visit_While = visit_For

    # Expressions

    def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
        return self._operator(node, "binary", node.op, [node.left, node.right])

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.AST:
        if type(node.op) not in _OPERATORS:
            return self._visit_copy(node)
        return self._operator(node, "unary", node.op, [node.operand])

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        if len(node.ops) > 1 or type(node.ops[0]) not in _OPERATORS:
            return self._visit_copy(node)
        return self._operator(node, "binary", node.ops[0], [node.left, *node.comparators])

    def _operator(
        self, node: ast.expr, method: str, op: ast.AST, operands: list[ast.expr]
    ) -> ast.expr:
        if _is_constant(node):
            return node
        self._passed_on.update(operands)
        probe = self._constant(Probe(_function(op), node in self._passed_on))
        probed = _probed(probe, method, [self.visit(operand) for operand in operands], node)
        return self._shortcuts.if_scalars(node, probed, node)

    def visit_Subscript(self, node: ast.Subscript) -> ast.AST:
        is_key = isinstance(node.slice, ast.Constant) and isinstance(node.slice.value, str)
        is_shape = isinstance(node.value, ast.Attribute) and node.value.attr == "shape"
        node = self._visit_copy(node)
        if isinstance(node.ctx, ast.Store) and not self._in_class:
            node.value = _invoke(self._probe(), "target", [node.value])
        if not isinstance(node.ctx, ast.Load) or is_key or is_shape:
            return node
        probed = _probed(self._probe(), "index", [node.value, node.slice], node)
        return self._shortcuts.if_container(node.value, node, probed)

    def visit_Call(self, written: ast.Call) -> ast.AST:
        node = self._visit_copy(written)
        function = node.func
        if self._is_no_op(function):
            return node
        if isinstance(function, ast.Attribute):
            if function.attr == "resize":
                function.value = _invoke(self._probe(), "release", [function.value])
                return node
            if function.end_lineno and function.end_lineno != node.lineno:
                # Python reports a call in a chain of methods at the line of its own name.
                node.lineno = function.end_lineno
                node.col_offset = max(0, (function.end_col_offset or 0) - len(function.attr))
        probed = _probed(self._probe(), "call", [function, *node.args], node, node.keywords)
        if not self._is_imported(function):
            probed = self._shortcuts.if_container_method(node, probed)
        return self._shortcuts.if_scalars(written, probed, written)

    def _is_no_op(self, function: ast.expr) -> bool:
        """Whether its name shows a call to be of a plain builtin, or of the module's own code."""
        if self._is_imported(function):
            return False
        if isinstance(function, ast.Attribute):
            return function.attr in self._own and function.attr not in _LIBRARY_VERBS
        return isinstance(function, ast.Name) and (
            function.id in NEVER_OPS or function.id in self._own
        )

    def _is_imported(self, root: ast.expr) -> bool:
        while isinstance(root, ast.Attribute):
            root = root.value
        return isinstance(root, ast.Name) and root.id in self._imported

    def visit_FormattedValue(self, node: ast.FormattedValue) -> ast.AST:
        shown = ast.copy_location(_invoke(self._probe(), "show", [self.visit(node.value)]), node)
        node.value = self._shortcuts.if_scalars(node.value, shown, node.value)
        return node

    # Assignments

    def visit_Assign(self, node: ast.Assign) -> ast.AST:
        target = node.targets[0]
        if len(node.targets) > 1 or not isinstance(target, ast.Subscript):
            return self.generic_visit(node)
        return self._store(self.visit(node.value), self._visit_copy(target), target, node)

    def visit_AugAssign(self, node: ast.AugAssign) -> ast.AST:
        if self._in_class:  # a temporary name would become a member
            return self.generic_visit(node)
        target, value = node.target, self.visit(node.value)
        temporaries = list(self._evaluate_once(target))
        read = copy.copy(target)
        read.ctx = ast.Load()
        probe = self._constant(Probe(_function(node.op, "i")))
        updated = _probed(probe, "binary", [self.visit(read), value], node)
        statement: ast.stmt = ast.copy_location(ast.Assign([target], updated), node)
        if isinstance(target, ast.Subscript):
            statement = self._store(updated, target, node, node)
        elif isinstance(target, ast.Name):
            if isinstance(node.op, ast.Add):
                appended = ast.copy_location(ast.AugAssign(target, node.op, value), node)
                statement = self._shortcuts.if_text(target, appended, statement)
            statement = self._shortcuts.if_scalars(node, statement, read, node.value)
        for name, part in reversed(temporaries):
            assign = ast.Assign([ast.Name(name, ast.Store())], part)
            cleanup = ast.Try([statement], [], [], [ast.Delete([ast.Name(name, ast.Del())])])
            statement = ast.copy_location(ast.If(ast.Constant(True), [assign, cleanup], []), node)
        return statement

    def _store(
        self, value: ast.expr, target: ast.Subscript, at: ast.expr | ast.stmt, statement: ast.stmt
    ) -> ast.stmt:
        stored = _probed(self._probe(), "store", [value, target.value, target.slice], at)
        forms: list[ast.stmt] = [ast.Assign([target], value), ast.Expr(stored)]
        written, probed = (ast.copy_location(form, statement) for form in forms)
        return self._shortcuts.if_container(target.value, written, probed)

    def _evaluate_once(self, target: ast.expr) -> Iterator[tuple[str, ast.expr]]:
        """Replace the parts of a target by temporaries, as it is both read and written."""
        for field in ("value", "slice"):
            part = getattr(target, field, None)
            if part is not None and not isinstance(part, ast.Name | ast.Constant):
                name = f"_tensorstep_{field}"
                setattr(target, field, ast.Name(name, ast.Load()))
                yield name, self.visit(part)

    def _visit_copy(self, node: _Node) -> _Node:
        """Leaves the node as it is written, for a shortcut."""
        node = copy.copy(node)
        for field, value in ast.iter_fields(node):
            if isinstance(value, list):
                setattr(node, field, list(value))
        self.generic_visit(node)
        return node

    def _probe(self) -> ast.expr:
        return self._constant(Probe())

    def _constant(self, item: object) -> ast.expr:
        name = f"{_PLACEHOLDER}{id(item)}"
        self.constants[name] = item
        return ast.Constant(name)


# Names that users' classes share with those of libraries, whose calls are ops.
_LIBRARY_VERBS = frozenset(
    "fit transform fit_transform predict normal uniform softmax sigmoid norm solve inv".split()
)


def _invoke(
    probe: ast.expr, method: str, args: list[ast.expr], keywords: Sequence[ast.keyword] = ()
) -> ast.expr:
    return ast.Call(ast.Attribute(probe, method, ast.Load()), args, list(keywords))


def _probed(
    probe: ast.expr,
    method: str,
    args: list[ast.expr],
    at: ast.expr | ast.stmt,
    keywords: Sequence[ast.keyword] = (),
) -> ast.expr:
    return ast.copy_location(ast.Call(_invoke(probe, method, args, keywords), [], []), at)


def _function(op: ast.AST, prefix: str = "") -> Callable[..., Any]:
    return getattr(operator, f"__{prefix}{_OPERATORS[type(op)]}__")  # type: ignore[no-any-return]


def _is_constant(node: ast.expr) -> bool:
    if isinstance(node, ast.BinOp):
        return _is_constant(node.left) and _is_constant(node.right)
    return (
        _is_constant(node.operand)
        if isinstance(node, ast.UnaryOp)
        else isinstance(node, ast.Constant)
    )
