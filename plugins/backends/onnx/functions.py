"""The body of a model's own function, as one call sees it."""

from collections.abc import Mapping
from typing import Any

from tensorstep.plugins.backends.onnx.messages import AttributeProto, GraphProto


def body_of(function: Any, call: Any) -> Any:
    """A graph with the call's attributes filled in, which has only the inputs that it is given."""
    given = [formal for formal, actual in zip(function.input, call.input, strict=False) if actual]
    graph = GraphProto(node=function.node)
    for name in given:
        graph.input.add(name=name)
    for name in function.output[: len(call.output)]:
        graph.output.add(name=name)
    attributes = {each.name: each for each in (*function.attribute_proto, *call.attribute)}
    _fill(graph, attributes, set(function.input).difference(given))
    return graph


def _fill(graph: Any, attributes: Mapping[str, Any], absent: set[str]) -> None:
    for node in graph.node:
        node.input[:] = ["" if name in absent else name for name in node.input]
        filled = []
        for attribute in node.attribute:
            if attribute.HasField("g"):
                _fill(attribute.g, attributes, absent)
            reference = attribute.ref_attr_name
            if (source := attributes.get(reference) if reference else attribute) is not None:
                filled.append(copy := AttributeProto())
                copy.CopyFrom(source)
                copy.name = attribute.name
        del node.attribute[:]
        node.attribute.extend(filled)
