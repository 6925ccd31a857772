"""The ways in which a program calls a session: how it gives its inputs, and gets its outputs."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tensorstep.plugins.backends.onnx import tensors
from tensorstep.plugins.backends.onnx.bindings import Bindings
from tensorstep.plugins.backends.onnx.values import Datum, Scope


class Call:
    """`session.run`. Each kind of call takes the arguments of its method."""

    def __init__(
        self, session: Any, output_names: Any, input_feed: Any, *others: Any, **named: Any
    ) -> None:
        self._kinds = {each.name: each.type for each in session.get_outputs()}
        self.names: list[str] = list(output_names or self._kinds)
        self.given: Mapping[str, Any] = input_feed
        self._session = session

    def feeds(self) -> Scope:
        given, session = self.given, self._session
        inputs = list(session.get_inputs())  # an optional one may be left out
        inputs += [each for each in session.get_overridable_initializers() if each.name in given]
        return {x.name: self._datum(given.get(x.name), x.type) for x in inputs}

    def outputs(self, results: Any) -> Scope:
        pairs = zip(self.names, results, strict=True)
        return {name: self._datum(result, self._kinds[name]) for name, result in pairs}

    def edited(self, results: Any, items: Sequence[Any]) -> Any:
        """What the method is to return, so that the program gets these outputs."""
        return [self._as_result(x.copy()) if isinstance(x, np.ndarray) else x for x in items]

    def as_held(self, results: Any, position: int, datum: Datum) -> Datum:
        """An output, in the memory in which the program has it."""
        return datum.twin(results[position], datum.kind)

    def _datum(self, given: Any, kind: str) -> Datum:
        return Datum(tensors.as_item(given, kind), kind)

    def _as_result(self, array: Any) -> Any:
        as_bytes = tensors.is_foreign(array.dtype) and array.dtype.name.startswith("float8")
        return array.view(np.uint8) if as_bytes else array


class CallWithValues(Call):
    """`session.run_with_ort_values`."""

    def __init__(
        self, session: Any, output_names: Any, input_dict_ort_values: Any, run_options: Any = None
    ) -> None:
        super().__init__(session, output_names, input_dict_ort_values)

    def as_held(self, results: Any, position: int, datum: Datum) -> Datum:
        return datum

    def _as_result(self, array: Any) -> Any:
        return tensors.as_ort_value(array)


class BoundCall(CallWithValues):
    """`session.run_with_iobinding`."""

    def __init__(
        self, bindings: Bindings, session: Any, iobinding: Any, run_options: Any = None
    ) -> None:
        required = [x.name for x in session.get_inputs() if not x.type.startswith("optional")]
        super().__init__(session, bindings.outputs(iobinding), bindings.inputs(iobinding, required))
        self._binding = iobinding

    def outputs(self, results: Any) -> Scope:
        return super().outputs(self._binding.get_outputs())

    def edited(self, results: Any, items: Sequence[Any]) -> None:
        for value, item in zip(self._binding.get_outputs(), items, strict=True):
            value.update_inplace(np.asarray(item, order="C"))

    def _datum(self, given: Any, kind: str) -> Datum:
        """Bound memory is written again, by this call already if an output shares it."""
        item = tensors.as_item(given, kind)
        return Datum(item.copy() if isinstance(item, np.ndarray) else item, kind)
