"""tfdbg's dumping wrapper and hook: each run becomes a folder in tfdbg's own format."""

import json
import threading
import time
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace
from itertools import count
from pathlib import Path
from typing import Any

import tensorflow as tf

from tensorstep.core.errors import TensorstepError
from tensorstep.plugins.backends.tensorflow import private
from tensorstep.plugins.backends.tensorflow.compat.calls import Call, cause_of, note_unwatched
from tensorstep.plugins.backends.tensorflow.compat.watches import (
    WatchOptions,
    add_debug_tensor_watch,
    allowing,
    watch_graph,
)
from tensorstep.plugins.backends.tensorflow.compat.wrapper import (
    Debugger,
    DebugHook,
    WrapperSession,
    plain_session,
    unused_folder,
)
from tensorstep.plugins.backends.tensorflow.fetches import Fetches
from tensorstep.plugins.backends.tensorflow.reading import read_session_run

WatchFunction = Callable[[Any, Any], WatchOptions | tuple[Any, ...]]
_CAP = "TFDBG_DISK_BYTES_LIMIT"


@dataclass
class _Kind:
    """One kind of run. `kept` are ops that are asked for, so that they are not optimised away."""

    options: Any
    kept: list[Any]
    graphs: dict[Path, bytes] = field(default_factory=dict)  # TensorFlow writes them only once


class Dumper(Debugger):
    def __init__(
        self, session_root: Any, watch_fn: WatchFunction | None, thread_name_filter: str | None
    ) -> None:
        super().__init__(thread_name_filter)
        if watch_fn is not None and not callable(watch_fn):
            raise TypeError("watch_fn is not callable")
        self._root, self._watch_fn = unused_folder(session_root, "session_root"), watch_fn
        try:
            self._root.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise TensorstepError(f"cannot make {self._root}: {error.strerror}") from error
        self._numbers = count()
        self._prepared: dict[Hashable, _Kind] = {}

    def run(self, call: Call, fetches: Any, feed_dict: Any) -> Any:
        wishes = self._watch_fn(fetches, feed_dict) if self._watch_fn else WatchOptions()
        wishes = WatchOptions(*wishes) if isinstance(wishes, tuple) else wishes
        if not hasattr(wishes, "debug_ops"):
            raise TypeError(f"watch_fn must return WatchOptions, not {type(wishes).__name__}")
        # A session prepares a run anew for each URL, so all go to one folder, which is renamed.
        draft = self._root / f"unfinished_{threading.get_ident()}"
        key = draft, call.session, repr(wishes), *call.fetch_names, "", *(t.name for t in call.fed)
        if key not in self._prepared:
            self._prepared[key] = _prepare(call, wishes, f"file://{draft}")
        prepared = self._prepared[key]
        folder = self._root / f"run_{time.time_ns() // 1000}_{next(self._numbers)}"
        draft.mkdir(parents=True, exist_ok=True)
        try:
            _write_text(draft / "_tfdbg_fetches_info_", repr(fetches))
            keys = feed_dict.keys() if feed_dict else feed_dict
            _write_text(draft / "_tfdbg_feed_keys_info_", repr(keys))
            note_unwatched("a dumping wrapper")
            with private.merged_options(call.options, prepared.options) as options:
                watched = replace(call, targets=[*call.targets, *prepared.kept], options=options)
                return private.run_session(call.session, *watched.arguments)
        except ValueError as error:  # a debug op failed, and the session could not look it up
            if not isinstance(cause := error.__context__, tf.errors.OpError):
                raise
            why = f"the dumps have reached {_CAP}" if _CAP in cause.message else cause_of(cause)
            raise TensorstepError(f"cannot dump into {self._root}: {why}") from None
        finally:
            _complete(draft, prepared, call)
            draft.rename(folder)


class DumpingDebugWrapperSession(WrapperSession):
    """Dumps each run into a folder of its own in `session_root`, which must be empty.

    An op's error is raised, unless `pass_through_operrors` is False: then it is returned.
    """

    def __init__(
        self,
        sess: Any,
        session_root: Any,
        watch_fn: WatchFunction | None = None,
        thread_name_filter: str | None = None,
        pass_through_operrors: bool | None = None,
        log_usage: bool = True,
    ) -> None:
        plain_session(sess)  # before a folder is made for it
        super().__init__(sess, Dumper(session_root, watch_fn, thread_name_filter))
        self._returns_errors = pass_through_operrors is False

    def run(self, *arguments: Any, **keywords: Any) -> Any:
        try:
            return super().run(*arguments, **keywords)
        except tf.errors.OpError as error:
            if self._returns_errors:
                return error
            raise


class DumpingDebugHook(DebugHook):
    """The dumping wrapper, as a hook of a MonitoredSession."""

    def __init__(
        self,
        session_root: Any,
        watch_fn: WatchFunction | None = None,
        thread_name_filter: str | None = None,
        log_usage: bool = True,
    ) -> None:
        super().__init__(Dumper(session_root, watch_fn, thread_name_filter))


def _prepare(call: Call, wishes: Any, url: str) -> _Kind:
    graph, options = call.session.graph, tf.compat.v1.RunOptions()
    names, types = wishes.node_name_regex_allowlist, wishes.op_type_regex_allowlist
    patterns = names, types, wishes.tensor_dtype_regex_allowlist
    tolerant = wishes.tolerate_debug_op_creation_failures
    watch_graph(options, graph, wishes.debug_ops, url, *patterns, tolerant)
    is_watched = allowing(*patterns)
    watched = {watch.node_name for watch in options.debug_options.debug_tensor_watch_opts}
    for number, tensor in enumerate(sorted(call.fed, key=lambda tensor: tensor.name)):
        if "*" not in watched and is_watched(tensor.op.name, tensor.op.type, tensor.dtype.name):
            stand_in = f"_arg_{tensor.op.name}_{tensor.value_index}_{number}"
            add_debug_tensor_watch(options, stand_in, 0, wishes.debug_ops, url, tolerant)
    function = read_session_run(graph, call.targets, call.fetches, call.fed)
    ports = Fetches(graph, function, keep_all=True).ports
    needed = {node.name for node, slot in ports if (node, slot) not in function.arguments}
    return _Kind(options, [graph.get_operation_by_name(n) for n in sorted(needed & watched)])


def _complete(folder: Path, prepared: _Kind, call: Call) -> None:
    """Give each run its graphs, and only the targets that the program asked for."""
    if not prepared.graphs:
        files = folder.glob("_tfdbg_device_*/_tfdbg_graph_*")
        prepared.graphs = {path: path.read_bytes() for path in files}
    for path, content in prepared.graphs.items():
        path.parent.mkdir(exist_ok=True)
        if not any(path.parent.glob("_tfdbg_graph_*")):
            path.write_bytes(content)
    for path in folder.glob("_tfdbg_core_metadata_*"):
        facts = json.loads(tf.compat.v1.Event.FromString(path.read_bytes()).log_message.message)
        _write_text(path, json.dumps(facts | {"target_nodes": [op.name for op in call.targets]}))


def _write_text(path: Path, text: str) -> None:
    event = tf.compat.v1.Event(wall_time=time.time() * 1e6, log_message={"message": text})
    path.write_bytes(event.SerializeToString())
