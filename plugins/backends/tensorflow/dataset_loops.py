"""`for x in dataset` in a tf.function, which AutoGraph turns into a scan and a reduction."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from tensorstep.plugins.backends.tensorflow import private
from tensorstep.plugins.backends.tensorflow.graphs import Function, Node
from tensorstep.plugins.backends.tensorflow.values import array_of


def run_dataset_op(
    node: Node,
    inputs: Sequence[Any],
    call: Callable[[Function, Sequence[Any]], Sequence[Any]],
    enter: Callable[[Sequence[Any]], Sequence[Any]],
) -> Sequence[Any]:
    """A scan and a take-while give a Python iterator in place of a dataset, for the next one."""
    [function], attributes = node.functions, node.definition.attr
    size = len(attributes["Tstate"].list.type) if "Tstate" in attributes else 0
    source, state, captured = inputs[0], inputs[1 : 1 + size], inputs[1 + size :]
    if not isinstance(source, Iterator):
        arguments = function.arguments[size : len(function.arguments) - len(captured)]
        source = map(enter, _elements(source.tensor, [own.dtypes[0] for own, _ in arguments]))

    def scan(state: Sequence[Any]) -> Iterator[Sequence[Any]]:
        for element in source:
            results = call(function, [*state, *element, *captured])
            state = results[:size]
            yield results[size:]

    def take_while() -> Iterator[Sequence[Any]]:
        for element in source:
            if not array_of(call(function, [*element, *captured])[0].tensor):
                return
            yield element

    if node.op != "ReduceDataset":
        return [scan(state) if node.op == "ScanDataset" else take_while()]
    for element in source:
        state = call(function, [*state, *element, *captured])
    return state


def _elements(dataset: Any, dtypes: list[int]) -> Iterator[Sequence[Any]]:
    form = ("output_types", dtypes, "output_shapes", [None] * len(dtypes))
    [iterator] = private.execute("AnonymousIteratorV3", [], form, 1)
    private.execute("MakeIterator", [dataset, iterator], None, 0)
    while True:
        element = private.execute("IteratorGetNextAsOptional", [iterator], form, 1)
        if not array_of(private.execute("OptionalHasValue", element, None, 1)[0]):
            return
        yield private.execute("OptionalGetValue", element, form, len(dtypes))
