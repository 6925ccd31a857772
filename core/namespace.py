"""The names that an expression may use."""

import re
from collections import OrderedDict
from collections.abc import Iterator, Mapping

from tensorstep.core.errors import TensorstepError, UnknownTensorError
from tensorstep.core.model import Array
from tensorstep.core.trace.pairing import Pairing, split_side
from tensorstep.core.trace.trace import Trace, TraceTensor

_INDEXED = re.compile(r"(.*)\[\s*(-?\d{1,18})\s*\]", re.DOTALL)
_PARTNER = "partner:"


class Namespace(Mapping[str, object]):
    """Tensors, under their names in backticks, and variables, under their plain names.

    A tensor's key is `[DEVICE:]NODE[:SLOT[:DEBUG_OP]][[EXECUTION]]`. The values that were used
    last are cached, up to `budget` bytes. Iteration gives only the variables.

    With a `pairing`, `b:NAME` is a tensor of the other trace, and `partner:NAME` the partner of
    this one's, in this one's layout.
    """

    def __init__(
        self, trace: Trace, variables: Mapping[str, object] | None = None, budget: int = 256 << 20
    ) -> None:
        self.trace = trace
        self.variables: Mapping[str, object] = {} if variables is None else variables
        self.chosen: dict[str, TraceTensor] = {}  # what each recurring bare name was taken to mean
        self.pairing: Pairing | None = None
        self._cache = _Cache(budget)

    def with_variables(self, variables: Mapping[str, object]) -> "Namespace":
        """A namespace that shares this one's cache."""
        other = Namespace(self.trace, variables)
        other.pairing, other._cache = self.pairing, self._cache
        return other

    def __getitem__(self, key: str) -> object:
        if not _is_tensor(key):
            return self.variables[key]
        text = key[1:-1].strip()
        if text.startswith(_PARTNER) and not self.trace.names.parse(text.partition("[")[0]):
            if self.pairing is None:
                raise TensorstepError(f"{key} needs a second trace; `diff OTHER` opens one")
            return self.pairing.partner_value(self.tensor(text.removeprefix(_PARTNER)))
        return self._cache.value(self.tensor(text))

    def __contains__(self, key: object) -> bool:
        if not isinstance(key, str) or not _is_tensor(key):
            return key in self.variables
        try:
            self.tensor(key[1:-1].strip())
        except UnknownTensorError:
            return False
        return True

    def __iter__(self) -> Iterator[str]:
        return iter(self.variables)

    def __len__(self) -> int:
        return len(self.variables)

    def tensor(self, text: str) -> TraceTensor:
        """The tensor that the text between backticks means."""
        trace, name = split_side(text, self.trace, self.pairing)
        if (indexed := _INDEXED.fullmatch(name)) and name not in trace:
            return trace.executions(indexed[1]).execution(int(indexed[2]))
        executions = trace.executions(name)
        if len(executions) == 1:
            return executions[0]
        if trace.outcome and not trace.stopped:
            raise UnknownTensorError(
                f"{text} was produced {len(executions)} times; choose one, "
                f"from `{text}[{executions[0].execution}]` to `{text}[-1]`"
            )
        # A tfdbg dump has no outcome, and its expressions have always meant the first.
        self.chosen[text] = executions.latest() if trace.stopped else executions[0]
        return self.chosen[text]


class _Cache:
    def __init__(self, budget: int) -> None:
        self._values: OrderedDict[TraceTensor, Array] = OrderedDict()
        self._budget = self._room = budget

    def value(self, tensor: TraceTensor) -> Array:
        if tensor in self._values:
            self._values.move_to_end(tensor)
            return self._values[tensor]
        value = tensor.value()
        if value.nbytes <= self._budget:
            self._room -= value.nbytes
            while self._room < 0:
                self._room += self._values.popitem(last=False)[1].nbytes
            self._values[tensor] = value
        return value


def _is_tensor(key: str) -> bool:
    return len(key) > 1 and key[0] == key[-1] == "`"
