"""Commands in, one line of JSON out for each."""

import dataclasses
import json
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tensorstep.core.document import Document
from tensorstep.core.errors import TensorstepError, describe
from tensorstep.core.model import Tensor
from tensorstep.core.session import Session


def interact(session: Session) -> None:
    for line in session.lines():
        response = session.execute(line)
        try:
            if response.error is not None:
                raise TensorstepError(response.error)
            if response.result is None and session.done:
                continue
            answer = to_json(response.result)
        except TensorstepError as error:
            session.failed |= not session.interactive
            answer = {"error": describe(error)}
        print(json.dumps(answer, allow_nan=False), flush=True)


def to_json(value: Any) -> Any:
    """Plain data. JSON has no non-finite numbers, so they are "nan", "inf" and "-inf"."""
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, float):
        return value if math.isfinite(value) else str(value)
    if isinstance(value, np.ndarray | np.generic):
        plain = value.astype(float) if value.dtype == np.longdouble else value
        return to_json(plain.tolist())
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    if isinstance(value, Document):
        return str(value)
    if isinstance(value, Tensor):
        return {name: to_json(getattr(value, name)) for name in _TENSOR_FIELDS}
    if dataclasses.is_dataclass(value):
        fields = (field.name for field in dataclasses.fields(value) if field.repr)
        return {name: to_json(getattr(value, name)) for name in fields}
    if isinstance(value, Mapping) or hasattr(value, "_asdict"):
        items = value.items() if isinstance(value, Mapping) else value._asdict().items()
        return {str(key): to_json(item) for key, item in items}
    if isinstance(value, Sequence | set | frozenset):
        return [to_json(item) for item in value]
    return str(value)


_TENSOR_FIELDS = ("name", "op", "step", "execution", "dtype", "shape", "stats")
