from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Shape(_message.Message):
    __slots__ = ("dim", "unknown_rank")
    class Dim(_message.Message):
        __slots__ = ("size",)
        SIZE_FIELD_NUMBER: _ClassVar[int]
        size: int
        def __init__(self, size: _Optional[int] = ...) -> None: ...
    DIM_FIELD_NUMBER: _ClassVar[int]
    UNKNOWN_RANK_FIELD_NUMBER: _ClassVar[int]
    dim: _containers.RepeatedCompositeFieldContainer[Shape.Dim]
    unknown_rank: bool
    def __init__(self, dim: _Optional[_Iterable[_Union[Shape.Dim, _Mapping]]] = ..., unknown_rank: bool = ...) -> None: ...

class TensorProto(_message.Message):
    __slots__ = ("dtype", "tensor_shape", "tensor_content", "float_val", "double_val", "int_val", "string_val", "scomplex_val", "int64_val", "bool_val", "dcomplex_val", "half_val", "uint32_val", "uint64_val", "float8_val", "content_start", "content_size")
    DTYPE_FIELD_NUMBER: _ClassVar[int]
    TENSOR_SHAPE_FIELD_NUMBER: _ClassVar[int]
    TENSOR_CONTENT_FIELD_NUMBER: _ClassVar[int]
    FLOAT_VAL_FIELD_NUMBER: _ClassVar[int]
    DOUBLE_VAL_FIELD_NUMBER: _ClassVar[int]
    INT_VAL_FIELD_NUMBER: _ClassVar[int]
    STRING_VAL_FIELD_NUMBER: _ClassVar[int]
    SCOMPLEX_VAL_FIELD_NUMBER: _ClassVar[int]
    INT64_VAL_FIELD_NUMBER: _ClassVar[int]
    BOOL_VAL_FIELD_NUMBER: _ClassVar[int]
    DCOMPLEX_VAL_FIELD_NUMBER: _ClassVar[int]
    HALF_VAL_FIELD_NUMBER: _ClassVar[int]
    UINT32_VAL_FIELD_NUMBER: _ClassVar[int]
    UINT64_VAL_FIELD_NUMBER: _ClassVar[int]
    FLOAT8_VAL_FIELD_NUMBER: _ClassVar[int]
    CONTENT_START_FIELD_NUMBER: _ClassVar[int]
    CONTENT_SIZE_FIELD_NUMBER: _ClassVar[int]
    dtype: int
    tensor_shape: Shape
    tensor_content: bytes
    float_val: _containers.RepeatedScalarFieldContainer[float]
    double_val: _containers.RepeatedScalarFieldContainer[float]
    int_val: _containers.RepeatedScalarFieldContainer[int]
    string_val: _containers.RepeatedScalarFieldContainer[bytes]
    scomplex_val: _containers.RepeatedScalarFieldContainer[float]
    int64_val: _containers.RepeatedScalarFieldContainer[int]
    bool_val: _containers.RepeatedScalarFieldContainer[bool]
    dcomplex_val: _containers.RepeatedScalarFieldContainer[float]
    half_val: _containers.RepeatedScalarFieldContainer[int]
    uint32_val: _containers.RepeatedScalarFieldContainer[int]
    uint64_val: _containers.RepeatedScalarFieldContainer[int]
    float8_val: bytes
    content_start: int
    content_size: int
    def __init__(self, dtype: _Optional[int] = ..., tensor_shape: _Optional[_Union[Shape, _Mapping]] = ..., tensor_content: _Optional[bytes] = ..., float_val: _Optional[_Iterable[float]] = ..., double_val: _Optional[_Iterable[float]] = ..., int_val: _Optional[_Iterable[int]] = ..., string_val: _Optional[_Iterable[bytes]] = ..., scomplex_val: _Optional[_Iterable[float]] = ..., int64_val: _Optional[_Iterable[int]] = ..., bool_val: _Optional[_Iterable[bool]] = ..., dcomplex_val: _Optional[_Iterable[float]] = ..., half_val: _Optional[_Iterable[int]] = ..., uint32_val: _Optional[_Iterable[int]] = ..., uint64_val: _Optional[_Iterable[int]] = ..., float8_val: _Optional[bytes] = ..., content_start: _Optional[int] = ..., content_size: _Optional[int] = ...) -> None: ...

class Event(_message.Message):
    __slots__ = ("graph_def", "summary", "log_message")
    class Value(_message.Message):
        __slots__ = ("tensor",)
        TENSOR_FIELD_NUMBER: _ClassVar[int]
        tensor: TensorProto
        def __init__(self, tensor: _Optional[_Union[TensorProto, _Mapping]] = ...) -> None: ...
    class Summary(_message.Message):
        __slots__ = ("value",)
        VALUE_FIELD_NUMBER: _ClassVar[int]
        value: _containers.RepeatedCompositeFieldContainer[Event.Value]
        def __init__(self, value: _Optional[_Iterable[_Union[Event.Value, _Mapping]]] = ...) -> None: ...
    class LogMessage(_message.Message):
        __slots__ = ("message",)
        MESSAGE_FIELD_NUMBER: _ClassVar[int]
        message: str
        def __init__(self, message: _Optional[str] = ...) -> None: ...
    GRAPH_DEF_FIELD_NUMBER: _ClassVar[int]
    SUMMARY_FIELD_NUMBER: _ClassVar[int]
    LOG_MESSAGE_FIELD_NUMBER: _ClassVar[int]
    graph_def: bytes
    summary: Event.Summary
    log_message: Event.LogMessage
    def __init__(self, graph_def: _Optional[bytes] = ..., summary: _Optional[_Union[Event.Summary, _Mapping]] = ..., log_message: _Optional[_Union[Event.LogMessage, _Mapping]] = ...) -> None: ...

class GraphDef(_message.Message):
    __slots__ = ("node",)
    NODE_FIELD_NUMBER: _ClassVar[int]
    node: _containers.RepeatedCompositeFieldContainer[NodeDef]
    def __init__(self, node: _Optional[_Iterable[_Union[NodeDef, _Mapping]]] = ...) -> None: ...

class NodeDef(_message.Message):
    __slots__ = ("name", "op", "input", "device", "attr")
    class AttrEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: AttrValue
        def __init__(self, key: _Optional[str] = ..., value: _Optional[_Union[AttrValue, _Mapping]] = ...) -> None: ...
    NAME_FIELD_NUMBER: _ClassVar[int]
    OP_FIELD_NUMBER: _ClassVar[int]
    INPUT_FIELD_NUMBER: _ClassVar[int]
    DEVICE_FIELD_NUMBER: _ClassVar[int]
    ATTR_FIELD_NUMBER: _ClassVar[int]
    name: str
    op: str
    input: _containers.RepeatedScalarFieldContainer[str]
    device: str
    attr: _containers.MessageMap[str, AttrValue]
    def __init__(self, name: _Optional[str] = ..., op: _Optional[str] = ..., input: _Optional[_Iterable[str]] = ..., device: _Optional[str] = ..., attr: _Optional[_Mapping[str, AttrValue]] = ...) -> None: ...

class AttrValue(_message.Message):
    __slots__ = ("list", "s", "i", "f", "b", "type", "shape", "tensor", "placeholder", "func")
    class Function(_message.Message):
        __slots__ = ("name",)
        NAME_FIELD_NUMBER: _ClassVar[int]
        name: str
        def __init__(self, name: _Optional[str] = ...) -> None: ...
    class ListValue(_message.Message):
        __slots__ = ("s", "i", "f", "b", "type", "shape", "tensor", "func")
        S_FIELD_NUMBER: _ClassVar[int]
        I_FIELD_NUMBER: _ClassVar[int]
        F_FIELD_NUMBER: _ClassVar[int]
        B_FIELD_NUMBER: _ClassVar[int]
        TYPE_FIELD_NUMBER: _ClassVar[int]
        SHAPE_FIELD_NUMBER: _ClassVar[int]
        TENSOR_FIELD_NUMBER: _ClassVar[int]
        FUNC_FIELD_NUMBER: _ClassVar[int]
        s: _containers.RepeatedScalarFieldContainer[bytes]
        i: _containers.RepeatedScalarFieldContainer[int]
        f: _containers.RepeatedScalarFieldContainer[float]
        b: _containers.RepeatedScalarFieldContainer[bool]
        type: _containers.RepeatedScalarFieldContainer[int]
        shape: _containers.RepeatedCompositeFieldContainer[Shape]
        tensor: _containers.RepeatedCompositeFieldContainer[TensorProto]
        func: _containers.RepeatedCompositeFieldContainer[AttrValue.Function]
        def __init__(self, s: _Optional[_Iterable[bytes]] = ..., i: _Optional[_Iterable[int]] = ..., f: _Optional[_Iterable[float]] = ..., b: _Optional[_Iterable[bool]] = ..., type: _Optional[_Iterable[int]] = ..., shape: _Optional[_Iterable[_Union[Shape, _Mapping]]] = ..., tensor: _Optional[_Iterable[_Union[TensorProto, _Mapping]]] = ..., func: _Optional[_Iterable[_Union[AttrValue.Function, _Mapping]]] = ...) -> None: ...
    LIST_FIELD_NUMBER: _ClassVar[int]
    S_FIELD_NUMBER: _ClassVar[int]
    I_FIELD_NUMBER: _ClassVar[int]
    F_FIELD_NUMBER: _ClassVar[int]
    B_FIELD_NUMBER: _ClassVar[int]
    TYPE_FIELD_NUMBER: _ClassVar[int]
    SHAPE_FIELD_NUMBER: _ClassVar[int]
    TENSOR_FIELD_NUMBER: _ClassVar[int]
    PLACEHOLDER_FIELD_NUMBER: _ClassVar[int]
    FUNC_FIELD_NUMBER: _ClassVar[int]
    list: AttrValue.ListValue
    s: bytes
    i: int
    f: float
    b: bool
    type: int
    shape: Shape
    tensor: TensorProto
    placeholder: str
    func: AttrValue.Function
    def __init__(self, list: _Optional[_Union[AttrValue.ListValue, _Mapping]] = ..., s: _Optional[bytes] = ..., i: _Optional[int] = ..., f: _Optional[float] = ..., b: bool = ..., type: _Optional[int] = ..., shape: _Optional[_Union[Shape, _Mapping]] = ..., tensor: _Optional[_Union[TensorProto, _Mapping]] = ..., placeholder: _Optional[str] = ..., func: _Optional[_Union[AttrValue.Function, _Mapping]] = ...) -> None: ...

class DebugEvent(_message.Message):
    __slots__ = ("wall_time", "metadata", "source_file", "stack_frame", "op_creation", "graph", "execution", "graph_trace", "device")
    class Metadata(_message.Message):
        __slots__ = ("tensorflow_version", "run_id")
        TENSORFLOW_VERSION_FIELD_NUMBER: _ClassVar[int]
        RUN_ID_FIELD_NUMBER: _ClassVar[int]
        tensorflow_version: str
        run_id: str
        def __init__(self, tensorflow_version: _Optional[str] = ..., run_id: _Optional[str] = ...) -> None: ...
    class SourceFile(_message.Message):
        __slots__ = ("path", "lines")
        PATH_FIELD_NUMBER: _ClassVar[int]
        LINES_FIELD_NUMBER: _ClassVar[int]
        path: str
        lines: _containers.RepeatedScalarFieldContainer[str]
        def __init__(self, path: _Optional[str] = ..., lines: _Optional[_Iterable[str]] = ...) -> None: ...
    class Line(_message.Message):
        __slots__ = ("file_index", "line", "function")
        FILE_INDEX_FIELD_NUMBER: _ClassVar[int]
        LINE_FIELD_NUMBER: _ClassVar[int]
        FUNCTION_FIELD_NUMBER: _ClassVar[int]
        file_index: int
        line: int
        function: str
        def __init__(self, file_index: _Optional[int] = ..., line: _Optional[int] = ..., function: _Optional[str] = ...) -> None: ...
    class StackFrame(_message.Message):
        __slots__ = ("id", "line")
        ID_FIELD_NUMBER: _ClassVar[int]
        LINE_FIELD_NUMBER: _ClassVar[int]
        id: str
        line: DebugEvent.Line
        def __init__(self, id: _Optional[str] = ..., line: _Optional[_Union[DebugEvent.Line, _Mapping]] = ...) -> None: ...
    class OpCreation(_message.Message):
        __slots__ = ("op_type", "op_name", "graph_id", "input_names", "location")
        OP_TYPE_FIELD_NUMBER: _ClassVar[int]
        OP_NAME_FIELD_NUMBER: _ClassVar[int]
        GRAPH_ID_FIELD_NUMBER: _ClassVar[int]
        INPUT_NAMES_FIELD_NUMBER: _ClassVar[int]
        LOCATION_FIELD_NUMBER: _ClassVar[int]
        op_type: str
        op_name: str
        graph_id: str
        input_names: _containers.RepeatedScalarFieldContainer[str]
        location: bytes
        def __init__(self, op_type: _Optional[str] = ..., op_name: _Optional[str] = ..., graph_id: _Optional[str] = ..., input_names: _Optional[_Iterable[str]] = ..., location: _Optional[bytes] = ...) -> None: ...
    class Graph(_message.Message):
        __slots__ = ("id", "name", "outer_id")
        ID_FIELD_NUMBER: _ClassVar[int]
        NAME_FIELD_NUMBER: _ClassVar[int]
        OUTER_ID_FIELD_NUMBER: _ClassVar[int]
        id: str
        name: str
        outer_id: str
        def __init__(self, id: _Optional[str] = ..., name: _Optional[str] = ..., outer_id: _Optional[str] = ...) -> None: ...
    class Device(_message.Message):
        __slots__ = ("name", "id")
        NAME_FIELD_NUMBER: _ClassVar[int]
        ID_FIELD_NUMBER: _ClassVar[int]
        name: str
        id: int
        def __init__(self, name: _Optional[str] = ..., id: _Optional[int] = ...) -> None: ...
    class Execution(_message.Message):
        __slots__ = ("op_type", "graph_id", "input_ids", "output_ids", "mode", "tensors", "location", "device_ids")
        OP_TYPE_FIELD_NUMBER: _ClassVar[int]
        GRAPH_ID_FIELD_NUMBER: _ClassVar[int]
        INPUT_IDS_FIELD_NUMBER: _ClassVar[int]
        OUTPUT_IDS_FIELD_NUMBER: _ClassVar[int]
        MODE_FIELD_NUMBER: _ClassVar[int]
        TENSORS_FIELD_NUMBER: _ClassVar[int]
        LOCATION_FIELD_NUMBER: _ClassVar[int]
        DEVICE_IDS_FIELD_NUMBER: _ClassVar[int]
        op_type: str
        graph_id: str
        input_ids: _containers.RepeatedScalarFieldContainer[int]
        output_ids: _containers.RepeatedScalarFieldContainer[int]
        mode: int
        tensors: _containers.RepeatedScalarFieldContainer[bytes]
        location: bytes
        device_ids: _containers.RepeatedScalarFieldContainer[int]
        def __init__(self, op_type: _Optional[str] = ..., graph_id: _Optional[str] = ..., input_ids: _Optional[_Iterable[int]] = ..., output_ids: _Optional[_Iterable[int]] = ..., mode: _Optional[int] = ..., tensors: _Optional[_Iterable[bytes]] = ..., location: _Optional[bytes] = ..., device_ids: _Optional[_Iterable[int]] = ...) -> None: ...
    class GraphTrace(_message.Message):
        __slots__ = ("graph_id", "op_name", "slot", "mode", "tensor", "device")
        GRAPH_ID_FIELD_NUMBER: _ClassVar[int]
        OP_NAME_FIELD_NUMBER: _ClassVar[int]
        SLOT_FIELD_NUMBER: _ClassVar[int]
        MODE_FIELD_NUMBER: _ClassVar[int]
        TENSOR_FIELD_NUMBER: _ClassVar[int]
        DEVICE_FIELD_NUMBER: _ClassVar[int]
        graph_id: str
        op_name: str
        slot: int
        mode: int
        tensor: bytes
        device: str
        def __init__(self, graph_id: _Optional[str] = ..., op_name: _Optional[str] = ..., slot: _Optional[int] = ..., mode: _Optional[int] = ..., tensor: _Optional[bytes] = ..., device: _Optional[str] = ...) -> None: ...
    WALL_TIME_FIELD_NUMBER: _ClassVar[int]
    METADATA_FIELD_NUMBER: _ClassVar[int]
    SOURCE_FILE_FIELD_NUMBER: _ClassVar[int]
    STACK_FRAME_FIELD_NUMBER: _ClassVar[int]
    OP_CREATION_FIELD_NUMBER: _ClassVar[int]
    GRAPH_FIELD_NUMBER: _ClassVar[int]
    EXECUTION_FIELD_NUMBER: _ClassVar[int]
    GRAPH_TRACE_FIELD_NUMBER: _ClassVar[int]
    DEVICE_FIELD_NUMBER: _ClassVar[int]
    wall_time: float
    metadata: DebugEvent.Metadata
    source_file: DebugEvent.SourceFile
    stack_frame: DebugEvent.StackFrame
    op_creation: DebugEvent.OpCreation
    graph: DebugEvent.Graph
    execution: DebugEvent.Execution
    graph_trace: DebugEvent.GraphTrace
    device: DebugEvent.Device
    def __init__(self, wall_time: _Optional[float] = ..., metadata: _Optional[_Union[DebugEvent.Metadata, _Mapping]] = ..., source_file: _Optional[_Union[DebugEvent.SourceFile, _Mapping]] = ..., stack_frame: _Optional[_Union[DebugEvent.StackFrame, _Mapping]] = ..., op_creation: _Optional[_Union[DebugEvent.OpCreation, _Mapping]] = ..., graph: _Optional[_Union[DebugEvent.Graph, _Mapping]] = ..., execution: _Optional[_Union[DebugEvent.Execution, _Mapping]] = ..., graph_trace: _Optional[_Union[DebugEvent.GraphTrace, _Mapping]] = ..., device: _Optional[_Union[DebugEvent.Device, _Mapping]] = ...) -> None: ...

class Location(_message.Message):
    __slots__ = ("frame_ids",)
    FRAME_IDS_FIELD_NUMBER: _ClassVar[int]
    frame_ids: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, frame_ids: _Optional[_Iterable[str]] = ...) -> None: ...
