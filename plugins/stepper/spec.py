"""What a breakpoint, a target or a tap applies to, as the user typed it."""

import re
import sys
from collections.abc import Callable, Hashable, Iterator, Mapping

from tensorstep.core.capture.watch import is_naming
from tensorstep.core.errors import TensorstepError, compile_pattern, unknown
from tensorstep.core.facts import FACTS, TensorFacts
from tensorstep.core.filter import Filter, filter_named
from tensorstep.core.grammar import words_of
from tensorstep.core.model import Frame, Phase, Role, Site, Tensor
from tensorstep.core.project import is_same_file
from tensorstep.core.session import Session

SPEC_HELP = """SPEC is any of these, and an op must fit all that are given:
  head/linear          an op, its tensor (head/linear:0), or a module
  sqrt                 the op of that name, and each such op in a module
  'layers.*/softmax'   a regular expression, which matches from the start of a name
  model.py:23          a source line; at a pause, 23 is that line of the current file
  op=sqrt              a type of op
  scope=encoder.norm   a module, with the modules inside it
  step=40              a step; step=40:50 and step=40: are ranges, as in Python
  phase=backward       forward, backward, optimizer or input
  if CONDITION         a filter or an expression, asked of the op's outputs"""

_KEYS = ("name", "op", "scope", "step", "phase", "line")
_CONDITION = re.compile(r"(?:^|\s)if(?:\s+|$)")
_LINE = re.compile(r"(.+\.(?:pyw?|ipynb)|<.+>|In\[\d+\]):(\d{1,9})")
_STEPS = re.compile(r"(\d{1,18})?(:(\d{1,18})?)?")
_IS_PATTERN = re.compile(r"[\\^$*+?{}\[\]|()]")

Statement = Callable[[Frame], tuple[int, int]]


class Spec:
    def __init__(self, text: str) -> None:
        if not isinstance(text, str):
            raise TensorstepError(f"a place to pause is given as text, not as {text!r}")
        self.text = text.strip()
        place, *condition = _CONDITION.split(self.text, maxsplit=1)
        self.condition = condition[0] if condition else None
        terms = _terms(place)
        if self.condition == "" or not (terms or self.condition):
            raise TensorstepError(f"{text!r} lacks a place or a condition; see `help break`")
        self.name, self.op, self.scope = map(terms.get, ("name", "op", "scope"))
        self.line = _line(terms["line"]) if "line" in terms else None
        self.steps = _steps(terms["step"]) if "step" in terms else range(sys.maxsize)
        self.phase = _phase(terms["phase"]) if "phase" in terms else None
        self._op = compile_pattern(self.op) if self.op else None
        is_pattern = self.name and _IS_PATTERN.search(self.name)
        self._pattern = compile_pattern(self.name or "") if is_pattern else None
        self._has_forward_ops = self._names_module = False  # known once sites have been asked

    @property
    def is_region(self) -> bool:
        """Whether it stands for a stretch of ops, and so counts once each time that is entered."""
        return not (self.op or self.condition) and (not self.name or self._names_module)

    def entry(self, site: Site) -> Hashable | None:
        """A region is entered anew, without being left, where this comes round in a loop."""
        if site.phase is not Phase.FORWARD:
            return None
        return (site.name, site.stack) if self.line else site.name if self._is_scoped else None

    @property
    def _is_scoped(self) -> bool:
        return bool(self.scope) or self._names_module

    def matches(self, site: Site, statement: Statement | None = None) -> bool:
        """Sites must be asked in the order in which they first ran."""
        if is_naming(site) and not (self.name or self.op or self.condition):
            return False
        if self.condition and site.role is Role.ALLOCATE:
            return False
        if not (
            (self.phase is None or site.phase is self.phase)
            and (self.name is None or self._is_named(site))
            and (self._op is None or self._is_op(site.op))
            and (self.scope is None or is_within(site.scope, self.scope))
            and (self.line is None or any(self._is_at(frame, statement) for frame in site.stack))
        ):
            return False
        # A backward op borrows its forward op's line and scope, and is not what the user means.
        if site.phase is Phase.BACKWARD and self.is_region and (self.line or self._is_scoped):
            return not self._has_forward_ops
        self._has_forward_ops |= site.phase is Phase.FORWARD
        return True

    def wants(self, tensor: Tensor) -> bool:
        """Of an op that matches, whether this output is meant."""
        if self.name in tensor.site.aliases:
            return tensor.site.aliases[tensor.slot] == self.name
        if not self.name or self._pattern or not self.name.startswith(tensor.site.name + ":"):
            return True
        return self.name == tensor.name

    def test(self, session: Session) -> Filter | None:
        """The condition: a filter, or an expression that may also use what `eval` may."""
        registry = session.registry
        if (text := self.condition) is None:
            return None
        try:
            return filter_named(registry, text)
        except TensorstepError:
            if re.fullmatch(r"[\w-]+([:=][^=].*|\(.*\))?", text) and "`" not in text:
                raise  # it was meant as a filter
        function = registry.first("tensorstep_compile", object, expression=text)
        return Filter(text, lambda tensor: function(_Names(session, tensor)))

    def _is_named(self, site: Site) -> bool:
        name = self.name or ""
        node, _, slot = name.rpartition(":")
        if name in (site.name, *site.aliases) or (site.name == node and slot.isdecimal()):
            return True
        if self._pattern:
            return self._pattern.match(site.tensor_name(0)) is not None
        if is_naming(site):
            return False
        if is_within(site.scope, name):
            self._names_module = True
            return True
        # Outside modules `sqrt` and `sqrt_1` are names, and each means one op.
        is_nameless = bool(site.scope) or site.op != name
        return is_nameless and site.phase is Phase.FORWARD and site.op.rstrip("_") == name

    def _is_op(self, op: str) -> bool:
        """`sqrt` is also `sqrt_`, and `sqrt_backward` each op of that gradient."""
        kinds = (
            op,
            op.rstrip("_"),
            op.partition("_backward.")[0] + "_backward" * ("_backward." in op),
        )
        return any(map(self._op.fullmatch, kinds)) if self._op else True

    def _is_at(self, frame: Frame, statement: Statement | None) -> bool:
        file, line = self.line or ("", 0)
        if not is_same_file(frame.file, file):
            return False
        first, last = statement(frame) if statement and frame.user else (frame.line, frame.line)
        return first <= line <= last


class _Names(Mapping[str, object]):
    """A tensor's facts and filters, in front of variables that are looked up only if need be."""

    def __init__(self, session: Session, tensor: Tensor) -> None:
        self._session, self._tensor, self._facts = session, tensor, TensorFacts(tensor)

    def __getitem__(self, name: str) -> object:
        if name in FACTS:
            return self._facts[name]
        if name in self._session.registry.filters:
            return filter_named(self._session.registry, name).passes(self._tensor)
        return self._others(name)[name]

    def __contains__(self, name: object) -> bool:
        return name in FACTS or name in self._others(str(name))

    def __iter__(self) -> Iterator[str]:
        return iter([*FACTS, *self._session.variables()])

    def __len__(self) -> int:
        return len(FACTS) + len(self._session.variables())

    def _others(self, name: str) -> Mapping[str, object]:
        """A tensor by name takes a snapshot of the run, which a variable can do without."""
        return self._session.namespace() if name.startswith("`") else self._session.variables()


def is_within(scope: str, outer: str) -> bool:
    return scope == outer or scope.startswith((outer + ".", outer + "/"))


def _terms(text: str) -> dict[str, str]:
    terms: dict[str, str] = {}
    for word in words_of(text):
        term = word.text.removesuffix(",")
        if keyed := re.fullmatch(r"([a-z]+)=(.*)", term):
            key, value = keyed.groups()
        else:
            key, value = "line" if _LINE.fullmatch(term) else "name", term
        if key not in _KEYS:
            raise TensorstepError(unknown("kind of place", key, list(_KEYS)))
        if key in terms or not value:
            problem = f"gives more than one {key}" if value else f"gives no {key}"
            raise TensorstepError(f"{text.strip()!r} {problem}; see `help break`")
        terms[key] = value
    return terms


def _line(text: str) -> tuple[str, int]:
    file, _, number = text.rpartition(":")
    if not file or not re.fullmatch(r"[1-9]\d{0,8}", number):
        raise TensorstepError(f"a line is given as FILE:NUMBER, from 1; not as {text!r}")
    return file, int(number)


def _steps(text: str) -> range:
    if not (found := _STEPS.fullmatch(text)):
        raise TensorstepError(f"step= takes a number, or FIRST:END as in Python; not {text!r}")
    first = int(found[1] or 0)
    if not (steps := range(first, int(found[3] or sys.maxsize) if found[2] else first + 1)):
        raise TensorstepError(f"step={text} holds no step")
    return steps


def _phase(text: str) -> Phase:
    if text not in (phases := [phase.value for phase in Phase]):
        raise TensorstepError(unknown("phase", text, phases))
    return Phase(text)
