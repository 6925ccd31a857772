"""What PyTorch's exporters leave in a node: its Python stack and its module."""

import re
from typing import Any, NamedTuple

# The dynamo exporter stores a traceback. The TorchScript one lists frames from the inside out.
_TRACEBACK = re.compile(r'^ *File "(.+\.py)", line (\d{1,9}), in (.+)(?:\n {4}(.*))?', re.MULTILINE)
_TORCHSCRIPT = re.compile(r"^(.+\.py)\((\d{1,9})\): (.+)", re.MULTILINE)


class Level(NamedTuple):
    file: str
    line: int
    function: str
    text: str = ""


def stack_of(node: Any) -> list[Level]:
    """Outermost first; empty if the node has none."""
    if found := _TRACEBACK.findall(_note(node, "stack_trace") or node.doc_string):
        return [Level(file, int(line), name, text.strip()) for file, line, name, text in found]
    found = _TORCHSCRIPT.findall(node.doc_string)
    return [Level(file, int(line), name) for file, line, name in reversed(found)]


def module_of(node: Any) -> str:
    """The path of the innermost module. The list of scopes ends with the op's own name."""
    scopes = re.findall(r"'([^']*)'", _note(node, "name_scopes"))
    return str(scopes[-2]) if len(scopes) > 1 else ""


def _note(node: Any, key: str) -> str:
    return next((e.value for e in node.metadata_props if e.key == f"pkg.torch.onnx.{key}"), "")
