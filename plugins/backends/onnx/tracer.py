"""Attaches to onnxruntime's sessions, and detaches without a trace."""

import os
from collections import deque
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from threading import get_ident
from typing import Any
from weakref import WeakKeyDictionary, WeakValueDictionary

import numpy as np
import onnxruntime
from xxhash import xxh3_128_digest

from tensorstep.core.capture.record import Record, Value
from tensorstep.core.capture.run import Clock, Run
from tensorstep.core.capture.tracer import Tracer
from tensorstep.core.model import Array
from tensorstep.plugins.backends.onnx import private, tensors
from tensorstep.plugins.backends.onnx.diverting import divert
from tensorstep.plugins.backends.onnx.expectations import Expectations
from tensorstep.plugins.backends.onnx.graphs import Model, parse
from tensorstep.plugins.backends.onnx.own_sessions import OwnSession
from tensorstep.plugins.backends.onnx.sessions import Replay, Watched, give_up
from tensorstep.plugins.backends.onnx.values import Datum, arrays_in

_UNSEEN = ("run_with_iobinding", "run_async", "run_with_ortvaluevector")
_DATA_FOLDER = "session.model_external_initializers_file_folder_path"
_ON_THE_CPU = {"CPUExecutionProvider", "AzureExecutionProvider"}


class OnnxTracer(Tracer):
    def __init__(self, run: Run) -> None:
        self._run = run
        self._sessions: WeakKeyDictionary[Any, Watched | None] = WeakKeyDictionary()
        # Sessions of one model share its names, also where each is dropped before the next.
        self._models: WeakValueDictionary[Hashable, Watched] = WeakValueDictionary()
        self._names: dict[Hashable, set[str]] = {}
        self._left: deque[Datum] = deque(maxlen=16)  # followed outputs that the program has got
        self._misfit: tuple[BaseException, str] | None = None
        self._patches = ExitStack()
        self._patch(onnxruntime.InferenceSession, "__init__", self._create)
        self._patch(private.Session, "run", self._call)
        self._patch(private.Session, "run_with_ort_values", self._call)
        for name in filter(vars(private.Session).__contains__, _UNSEEN):
            self._patch(private.Session, name, self._call_unseen)

    def detach(self) -> None:
        self._patches.close()

    def crashed(self, error: BaseException) -> None:
        if self._misfit and self._misfit[0] is error:
            self._run.gap(self._misfit[1])

    def recognise(self, array: Array) -> Value | None:
        for datum in reversed(self._left):
            if any(np.may_share_memory(own, array) for own in arrays_in(datum.item)):
                return datum
        return None

    def variables(self) -> Iterator[Value]:
        for watched in list(self._models.values()):
            for scope in watched.weights.values():
                yield from scope.values()

    def live(self, record: Record) -> Value | None:
        return next(filter(None, (w.live(record) for w in list(self._models.values()))), None)

    def watch(self, model: Model, options: Any, key: Hashable = None) -> Watched:
        watched = self._models[key] = Watched(self._run, model, options)
        return watched

    def _patch(self, owner: type, name: str, handler: Callable[..., Any]) -> None:
        def patched(original: Any, session: Any, /, *args: Any, **kwargs: Any) -> Any:
            if not isinstance(session, OwnSession):
                if get_ident() == self._run.thread:
                    if not self._run.busy:
                        return handler(original, session, *args, **kwargs)
                elif name != "__init__":
                    self._run.other_thread_ran()
            return original(session, *args, **kwargs)

        divert(self._patches, owner, name, patched)

    def _create(self, original: Any, session: Any, /, *args: Any, **kwargs: Any) -> None:
        original(session, *args, **kwargs)
        self._watched(session)  # now, since its file may be gone by its first run

    def _call_unseen(self, original: Any, session: Any, /, *args: Any, **kwargs: Any) -> Any:
        self._run.gap(f"calls of onnxruntime's {original.__name__} were not seen")
        return original(session, *args, **kwargs)

    def _call(self, original: Any, session: Any, /, *args: Any, **kwargs: Any) -> Any:
        results, error = None, None
        try:
            results = original(session, *args, **kwargs)
        except Exception as raised:
            error = raised
        try:
            if watched := self._watched(session):
                names, feeds = _arguments(*args, **kwargs)
                wrap = original.__name__ == "run_with_ort_values"
                results, error = self._replay(watched, session, names, feeds, results, error, wrap)
        except Exception as fault:
            if error is None:
                give_up(self._run, "a call of an ONNX model", fault)
        if error:
            raise error
        if not self._run.busy:
            self._run.tick(Clock.MODEL_CALL)
        return results

    def _replay(
        self,
        watched: Watched,
        session: Any,
        names: Sequence[str] | None,
        given: Mapping[str, Any],
        results: Any,
        error: Exception | None,
        wrap: bool,
    ) -> tuple[Any, Exception | None]:
        """What the program is to get: the plain run's results or error, unless the user edits."""
        graph, run = watched.model.graph, self._run
        kinds = {each.name: each.type for each in session.get_outputs()}
        names = list(names or kinds)
        if error and (misfit := Expectations(session, graph.inputs).misfit(given)):
            self._misfit = error, misfit
            return results, error
        plain = None
        if error is None:
            pairs = zip(names, results, strict=True)
            plain = {n: Datum(tensors.as_item(x, kinds[n]), kinds[n]) for n, x in pairs}
        replay = watched.replay(_feeds(session, given), plain)
        if error := replay.error(run, error):
            return None, error
        if replay.edited:
            results = [_as_result(replay, name, wrap) for name in names]
        for name, result in zip(names, results, strict=True) if not run.busy else ():
            if (datum := replay.outputs[name]).record.taint is not None:
                self._left.append(datum if wrap else datum.twin(result, datum.kind))
                run.tell("escaped", datum)
        return results, None

    def _watched(self, session: Any) -> Watched | None:
        if session not in self._sessions:
            self._sessions[session] = None
            try:
                self._sessions[session] = self._read(session)
            except Exception as error:
                give_up(self._run, "a model", error)
        return self._sessions[session]

    def _read(self, session: Any) -> Watched:
        source, options = private.source_of(session), private.options_of(session)
        if source is None:
            raise ValueError("its session was not made from a file or from bytes")
        if not _ON_THE_CPU.issuperset(session.get_providers()):
            self._run.gap("the nodes of ONNX models were checked on the CPU")
        key: Hashable
        if isinstance(source, bytes):
            key, folder, label = xxh3_128_digest(source), os.curdir, ""
            with suppress(RuntimeError, AttributeError):  # no such entry, or no options
                folder = options.get_session_config_entry(_DATA_FOLDER)
        else:
            key = os.path.abspath(source), os.stat(source).st_mtime_ns, os.path.getsize(source)
            folder, label = os.path.dirname(source), Path(source).stem
        if watched := self._models.get(key):
            return watched
        proto = parse(source)
        others = set().union(*(names for other, names in self._names.items() if other != key))
        model = Model(proto, folder, label or proto.graph.name or "model", taken := set(others))
        self._names[key] = taken - others
        return self.watch(model, options, key)


def _arguments(
    output_names: Any, input_feed: Any = None, run_options: Any = None, **named: Any
) -> tuple[Any, Any]:
    return output_names, named.get("input_dict_ort_values", input_feed)


def _feeds(session: Any, given: Mapping[str, Any]) -> dict[str, Datum]:
    inputs = list(session.get_inputs())  # an optional one may be left out
    inputs += [each for each in session.get_overridable_initializers() if each.name in given]
    return {x.name: Datum(tensors.as_item(given.get(x.name), x.type), x.type) for x in inputs}


def _as_result(replay: Replay, name: str, wrap: bool) -> Any:
    item = replay.outputs[name].item
    if not isinstance(item, np.ndarray):
        return item
    if wrap:
        return tensors.as_ort_value(item.copy())
    as_bytes = tensors.is_foreign(item.dtype) and item.dtype.name.startswith("float8")
    return item.copy().view(np.uint8) if as_bytes else item.copy()
