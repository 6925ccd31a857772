from .api import (
    debug as debug,
    open as open,
    record as record,
    set_trace as set_trace,
    tap as tap,
    watch as watch,
)
from .core.capture.debug import FINISHED as FINISHED, PAUSED as PAUSED, Debug as Debug
from .core.capture.interrupts import pausing_at_ctrl_c as pausing_at_ctrl_c
from .core.capture.keeper import Keeper as Keeper
from .core.capture.pausing import Exit as Exit, Pause as Pause
from .core.capture.program import Program as Program
from .core.capture.record import (
    LiveSite as LiveSite,
    Op as Op,
    Preserved as Preserved,
    Record as Record,
    Value as Value,
    strided_positions as strided_positions,
)
from .core.capture.recorder import record_columns as record_columns
from .core.capture.replacing import inject as inject, replace_value as replace_value
from .core.capture.run import Clock as Clock, Run as Run
from .core.capture.settings import Settings as Settings
from .core.capture.sites import (
    backward_name as backward_name,
    stack_key as stack_key,
    without_plumbing as without_plumbing,
)
from .core.capture.tracer import Tracer as Tracer, patch as patch
from .core.capture.watch import (
    Listener as Listener,
    Watch as Watch,
    is_naming as is_naming,
    keeping_values as keeping_values,
    no_tensor as no_tensor,
)
from .core.display import Displayable as Displayable, cell_name as cell_name
from .core.document import (
    Block as Block,
    Document as Document,
    Lazy as Lazy,
    Line as Line,
    Source as Source,
    Span as Span,
    Style as Style,
    Table as Table,
    Text as Text,
    Tree as Tree,
    plain_text as plain_text,
    printable as printable,
    spans_of as spans_of,
)
from .core.dtypes import (
    dtype_named as dtype_named,
    holds_floats as holds_floats,
    holds_numbers as holds_numbers,
    is_inexact as is_inexact,
    item_size as item_size,
    name_of as name_of,
)
from .core.elements import (
    Elements as Elements,
    add_array_options as add_array_options,
    as_data as as_data,
    is_numeric as is_numeric,
    save_array as save_array,
    within as within,
)
from .core.errors import (
    FINDING as FINDING,
    MISUSE as MISUSE,
    NotRecordedError as NotRecordedError,
    TensorstepError as TensorstepError,
    UnknownTensorError as UnknownTensorError,
    compile_pattern as compile_pattern,
    describe as describe,
    unknown as unknown,
)
from .core.extensions import (
    Backend as Backend,
    Command as Command,
    Frontend as Frontend,
    Result as Result,
    RunOption as RunOption,
    Subcommand as Subcommand,
    View as View,
)
from .core.facts import FACTS as FACTS, ColumnFacts as ColumnFacts, TensorFacts as TensorFacts
from .core.faults import (
    TRACEBACK_VARIABLE as TRACEBACK_VARIABLE,
    explain as explain,
    showing_tracebacks as showing_tracebacks,
)
from .core.figures import Figures as Figures, is_figure as is_figure, show_figure as show_figure
from .core.filter import Filter as Filter, FilterError as FilterError, filter_named as filter_named
from .core.grammar import CommandParser as CommandParser, quote as quote, words_of as words_of
from .core.graph_ops import (
    FORWARDING_OPS as FORWARDING_OPS,
    SHAPE_OPS as SHAPE_OPS,
    graph_op_phase as graph_op_phase,
    graph_op_role as graph_op_role,
)
from .core.hookspecs import hookimpl as hookimpl
from .core.manual import (
    QUIT as QUIT,
    help_on as help_on,
    node_names as node_names,
    table_of as table_of,
    tensor_names as tensor_names,
)
from .core.mapped import MappedFile as MappedFile, release as release
from .core.model import (
    INF as INF,
    NAN as NAN,
    NEG_INF as NEG_INF,
    NON_FINITE as NON_FINITE,
    POS_INF as POS_INF,
    UNCHECKED as UNCHECKED,
    Array as Array,
    Frame as Frame,
    Phase as Phase,
    Role as Role,
    Site as Site,
    Stats as Stats,
    Tensor as Tensor,
    kind_of as kind_of,
    name_kinds as name_kinds,
)
from .core.namespace import Namespace as Namespace
from .core.output import output_file as output_file, refuse_to_overwrite as refuse_to_overwrite
from .core.pictures import (
    Bar as Bar,
    Heatmap as Heatmap,
    Histogram as Histogram,
    PathGraph as PathGraph,
    PathNode as PathNode,
    Plot as Plot,
    fractions as fractions,
)
from .core.preferences import PREFERENCES as PREFERENCES
from .core.progress import Progress as Progress, counting as counting
from .core.project import (
    is_harmless as is_harmless,
    read_project as read_project,
    read_size as read_size,
)
from .core.registry import (
    Plugin as Plugin,
    Registry as Registry,
    notice as notice,
    register as register,
    temporary_plugins as temporary_plugins,
    unregister as unregister,
)
from .core.session import Response as Response, Session as Session, on_terminal as on_terminal
from .core.slices import (
    executions_named as executions_named,
    read_ranges as read_ranges,
    sliced_value as sliced_value,
    split_slices as split_slices,
)
from .core.source import (
    Rewrite as Rewrite,
    Sources as Sources,
    is_ours as is_ours,
    parse_quietly as parse_quietly,
    silenced_warnings as silenced_warnings,
    without_our_frames as without_our_frames,
)
from .core.spans import (
    kinds_text as kinds_text,
    line_span as line_span,
    node_span as node_span,
    non_finite_counts as non_finite_counts,
    stats_line as stats_line,
    tensor_span as tensor_span,
)
from .core.statistics import (
    chunks_of as chunks_of,
    elements_of as elements_of,
    kinds_in as kinds_in,
    statistics as statistics,
    widened as widened,
)
from .core.trace.arrays import Entry as Entry, build_trace as build_trace
from .core.trace.columns import (
    Columns as Columns,
    Form as Form,
    edge_columns as edge_columns,
    stats_columns as stats_columns,
)
from .core.trace.graph import (
    Neighbour as Neighbour,
    Node as Node,
    Visit as Visit,
    Way as Way,
    node_named as node_named,
)
from .core.trace.names import distinct as distinct
from .core.trace.opening import open_trace as open_trace
from .core.trace.trace import Tensors as Tensors, Trace as Trace, TraceTensor as TraceTensor
from .core.verdict import (
    Birth as Birth,
    Cause as Cause,
    Failure as Failure,
    Harm as Harm,
    HarmError as HarmError,
    Operand as Operand,
    Outcome as Outcome,
    Place as Place,
    Stop as Stop,
    Verdict as Verdict,
)
from .core.wording import (
    counted as counted,
    format_figure as format_figure,
    format_index as format_index,
    format_size as format_size,
    format_type as format_type,
)
from .frontends.notebook import load_ipython_extension as load_ipython_extension
from .plugins.stepper.breakpoints import Breakpoint as Breakpoint
from .plugins.stepper.taps import Tap as Tap
