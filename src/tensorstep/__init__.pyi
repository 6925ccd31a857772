from .api import open as open, record as record, watch as watch
from .core.capture.program import Program as Program
from .core.capture.run import Run as Run
from .core.capture.settings import Settings as Settings
from .core.capture.watch import Listener as Listener, Watch as Watch
from .core.document import Document as Document, Span as Span, Style as Style, Table as Table
from .core.errors import (
    FINDING as FINDING,
    MISUSE as MISUSE,
    NotRecordedError as NotRecordedError,
    TensorstepError as TensorstepError,
    UnknownTensorError as UnknownTensorError,
    describe as describe,
)
from .core.extensions import (
    Backend as Backend,
    Command as Command,
    RunOption as RunOption,
    Subcommand as Subcommand,
    View as View,
)
from .core.filter import Filter as Filter
from .core.hookspecs import hookimpl as hookimpl
from .core.model import Stats as Stats, Tensor as Tensor
from .core.registry import Plugin as Plugin, Registry as Registry, notice as notice
from .core.session import Response as Response, Session as Session, on_terminal as on_terminal
from .core.source import without_our_frames as without_our_frames
from .core.trace.opening import open_trace as open_trace
from .core.trace.trace import Tensors as Tensors, Trace as Trace, TraceTensor as TraceTensor
from .core.verdict import (
    Harm as Harm,
    HarmError as HarmError,
    Outcome as Outcome,
    Place as Place,
    Verdict as Verdict,
)
