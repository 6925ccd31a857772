from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Entry(_message.Message):
    __slots__ = ("header", "frames", "sites", "forms", "statements", "chunk", "blob", "outcome", "finished")
    HEADER_FIELD_NUMBER: _ClassVar[int]
    FRAMES_FIELD_NUMBER: _ClassVar[int]
    SITES_FIELD_NUMBER: _ClassVar[int]
    FORMS_FIELD_NUMBER: _ClassVar[int]
    STATEMENTS_FIELD_NUMBER: _ClassVar[int]
    CHUNK_FIELD_NUMBER: _ClassVar[int]
    BLOB_FIELD_NUMBER: _ClassVar[int]
    OUTCOME_FIELD_NUMBER: _ClassVar[int]
    FINISHED_FIELD_NUMBER: _ClassVar[int]
    header: Header
    frames: _containers.RepeatedCompositeFieldContainer[Frame]
    sites: _containers.RepeatedCompositeFieldContainer[Site]
    forms: _containers.RepeatedCompositeFieldContainer[Form]
    statements: _containers.RepeatedCompositeFieldContainer[Statement]
    chunk: Chunk
    blob: Blob
    outcome: Outcome
    finished: bool
    def __init__(self, header: _Optional[_Union[Header, _Mapping]] = ..., frames: _Optional[_Iterable[_Union[Frame, _Mapping]]] = ..., sites: _Optional[_Iterable[_Union[Site, _Mapping]]] = ..., forms: _Optional[_Iterable[_Union[Form, _Mapping]]] = ..., statements: _Optional[_Iterable[_Union[Statement, _Mapping]]] = ..., chunk: _Optional[_Union[Chunk, _Mapping]] = ..., blob: _Optional[_Union[Blob, _Mapping]] = ..., outcome: _Optional[_Union[Outcome, _Mapping]] = ..., finished: bool = ...) -> None: ...

class Header(_message.Message):
    __slots__ = ("producer", "program", "rank", "ranks", "job", "shortened", "earlier_rows", "began")
    PRODUCER_FIELD_NUMBER: _ClassVar[int]
    PROGRAM_FIELD_NUMBER: _ClassVar[int]
    RANK_FIELD_NUMBER: _ClassVar[int]
    RANKS_FIELD_NUMBER: _ClassVar[int]
    JOB_FIELD_NUMBER: _ClassVar[int]
    SHORTENED_FIELD_NUMBER: _ClassVar[int]
    EARLIER_ROWS_FIELD_NUMBER: _ClassVar[int]
    BEGAN_FIELD_NUMBER: _ClassVar[int]
    producer: str
    program: str
    rank: int
    ranks: int
    job: str
    shortened: bool
    earlier_rows: int
    began: float
    def __init__(self, producer: _Optional[str] = ..., program: _Optional[str] = ..., rank: _Optional[int] = ..., ranks: _Optional[int] = ..., job: _Optional[str] = ..., shortened: bool = ..., earlier_rows: _Optional[int] = ..., began: _Optional[float] = ...) -> None: ...

class Frame(_message.Message):
    __slots__ = ("file", "line", "function", "user")
    FILE_FIELD_NUMBER: _ClassVar[int]
    LINE_FIELD_NUMBER: _ClassVar[int]
    FUNCTION_FIELD_NUMBER: _ClassVar[int]
    USER_FIELD_NUMBER: _ClassVar[int]
    file: str
    line: int
    function: str
    user: bool
    def __init__(self, file: _Optional[str] = ..., line: _Optional[int] = ..., function: _Optional[str] = ..., user: bool = ...) -> None: ...

class Site(_message.Message):
    __slots__ = ("name", "op", "scope", "phase", "role", "stack", "aliases", "attributes")
    NAME_FIELD_NUMBER: _ClassVar[int]
    OP_FIELD_NUMBER: _ClassVar[int]
    SCOPE_FIELD_NUMBER: _ClassVar[int]
    PHASE_FIELD_NUMBER: _ClassVar[int]
    ROLE_FIELD_NUMBER: _ClassVar[int]
    STACK_FIELD_NUMBER: _ClassVar[int]
    ALIASES_FIELD_NUMBER: _ClassVar[int]
    ATTRIBUTES_FIELD_NUMBER: _ClassVar[int]
    name: str
    op: str
    scope: str
    phase: str
    role: str
    stack: _containers.RepeatedScalarFieldContainer[int]
    aliases: _containers.RepeatedScalarFieldContainer[str]
    attributes: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, name: _Optional[str] = ..., op: _Optional[str] = ..., scope: _Optional[str] = ..., phase: _Optional[str] = ..., role: _Optional[str] = ..., stack: _Optional[_Iterable[int]] = ..., aliases: _Optional[_Iterable[str]] = ..., attributes: _Optional[_Iterable[str]] = ...) -> None: ...

class Form(_message.Message):
    __slots__ = ("dtype", "shape", "device")
    DTYPE_FIELD_NUMBER: _ClassVar[int]
    SHAPE_FIELD_NUMBER: _ClassVar[int]
    DEVICE_FIELD_NUMBER: _ClassVar[int]
    dtype: str
    shape: _containers.RepeatedScalarFieldContainer[int]
    device: str
    def __init__(self, dtype: _Optional[str] = ..., shape: _Optional[_Iterable[int]] = ..., device: _Optional[str] = ...) -> None: ...

class Statement(_message.Message):
    __slots__ = ("file", "line", "text")
    FILE_FIELD_NUMBER: _ClassVar[int]
    LINE_FIELD_NUMBER: _ClassVar[int]
    TEXT_FIELD_NUMBER: _ClassVar[int]
    file: str
    line: int
    text: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, file: _Optional[str] = ..., line: _Optional[int] = ..., text: _Optional[_Iterable[str]] = ...) -> None: ...

class Chunk(_message.Message):
    __slots__ = ("count", "first_step_row", "site", "slot", "step", "execution", "form", "time", "kinds", "listed", "input_count", "inputs", "nan", "neg_inf", "pos_inf", "zero", "min", "max", "mean", "std", "value")
    COUNT_FIELD_NUMBER: _ClassVar[int]
    FIRST_STEP_ROW_FIELD_NUMBER: _ClassVar[int]
    SITE_FIELD_NUMBER: _ClassVar[int]
    SLOT_FIELD_NUMBER: _ClassVar[int]
    STEP_FIELD_NUMBER: _ClassVar[int]
    EXECUTION_FIELD_NUMBER: _ClassVar[int]
    FORM_FIELD_NUMBER: _ClassVar[int]
    TIME_FIELD_NUMBER: _ClassVar[int]
    KINDS_FIELD_NUMBER: _ClassVar[int]
    LISTED_FIELD_NUMBER: _ClassVar[int]
    INPUT_COUNT_FIELD_NUMBER: _ClassVar[int]
    INPUTS_FIELD_NUMBER: _ClassVar[int]
    NAN_FIELD_NUMBER: _ClassVar[int]
    NEG_INF_FIELD_NUMBER: _ClassVar[int]
    POS_INF_FIELD_NUMBER: _ClassVar[int]
    ZERO_FIELD_NUMBER: _ClassVar[int]
    MIN_FIELD_NUMBER: _ClassVar[int]
    MAX_FIELD_NUMBER: _ClassVar[int]
    MEAN_FIELD_NUMBER: _ClassVar[int]
    STD_FIELD_NUMBER: _ClassVar[int]
    VALUE_FIELD_NUMBER: _ClassVar[int]
    count: int
    first_step_row: int
    site: bytes
    slot: bytes
    step: bytes
    execution: bytes
    form: bytes
    time: bytes
    kinds: bytes
    listed: bytes
    input_count: bytes
    inputs: bytes
    nan: bytes
    neg_inf: bytes
    pos_inf: bytes
    zero: bytes
    min: bytes
    max: bytes
    mean: bytes
    std: bytes
    value: bytes
    def __init__(self, count: _Optional[int] = ..., first_step_row: _Optional[int] = ..., site: _Optional[bytes] = ..., slot: _Optional[bytes] = ..., step: _Optional[bytes] = ..., execution: _Optional[bytes] = ..., form: _Optional[bytes] = ..., time: _Optional[bytes] = ..., kinds: _Optional[bytes] = ..., listed: _Optional[bytes] = ..., input_count: _Optional[bytes] = ..., inputs: _Optional[bytes] = ..., nan: _Optional[bytes] = ..., neg_inf: _Optional[bytes] = ..., pos_inf: _Optional[bytes] = ..., zero: _Optional[bytes] = ..., min: _Optional[bytes] = ..., max: _Optional[bytes] = ..., mean: _Optional[bytes] = ..., std: _Optional[bytes] = ..., value: _Optional[bytes] = ...) -> None: ...

class Blob(_message.Message):
    __slots__ = ("size", "checksums")
    SIZE_FIELD_NUMBER: _ClassVar[int]
    CHECKSUMS_FIELD_NUMBER: _ClassVar[int]
    size: int
    checksums: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, size: _Optional[int] = ..., checksums: _Optional[_Iterable[int]] = ...) -> None: ...

class Place(_message.Message):
    __slots__ = ("tensor", "op", "scope", "file", "line", "phase", "step", "execution", "rank", "library", "iterations")
    TENSOR_FIELD_NUMBER: _ClassVar[int]
    OP_FIELD_NUMBER: _ClassVar[int]
    SCOPE_FIELD_NUMBER: _ClassVar[int]
    FILE_FIELD_NUMBER: _ClassVar[int]
    LINE_FIELD_NUMBER: _ClassVar[int]
    PHASE_FIELD_NUMBER: _ClassVar[int]
    STEP_FIELD_NUMBER: _ClassVar[int]
    EXECUTION_FIELD_NUMBER: _ClassVar[int]
    RANK_FIELD_NUMBER: _ClassVar[int]
    LIBRARY_FIELD_NUMBER: _ClassVar[int]
    ITERATIONS_FIELD_NUMBER: _ClassVar[int]
    tensor: str
    op: str
    scope: str
    file: str
    line: int
    phase: str
    step: int
    execution: int
    rank: int
    library: Frame
    iterations: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, tensor: _Optional[str] = ..., op: _Optional[str] = ..., scope: _Optional[str] = ..., file: _Optional[str] = ..., line: _Optional[int] = ..., phase: _Optional[str] = ..., step: _Optional[int] = ..., execution: _Optional[int] = ..., rank: _Optional[int] = ..., library: _Optional[_Union[Frame, _Mapping]] = ..., iterations: _Optional[_Iterable[int]] = ...) -> None: ...

class Operand(_message.Message):
    __slots__ = ("place", "dtype", "shape", "element", "min", "max", "non_finite")
    PLACE_FIELD_NUMBER: _ClassVar[int]
    DTYPE_FIELD_NUMBER: _ClassVar[int]
    SHAPE_FIELD_NUMBER: _ClassVar[int]
    ELEMENT_FIELD_NUMBER: _ClassVar[int]
    MIN_FIELD_NUMBER: _ClassVar[int]
    MAX_FIELD_NUMBER: _ClassVar[int]
    NON_FINITE_FIELD_NUMBER: _ClassVar[int]
    place: Place
    dtype: str
    shape: _containers.RepeatedScalarFieldContainer[int]
    element: str
    min: float
    max: float
    non_finite: int
    def __init__(self, place: _Optional[_Union[Place, _Mapping]] = ..., dtype: _Optional[str] = ..., shape: _Optional[_Iterable[int]] = ..., element: _Optional[str] = ..., min: _Optional[float] = ..., max: _Optional[float] = ..., non_finite: _Optional[int] = ...) -> None: ...

class Birth(_message.Message):
    __slots__ = ("place", "cause", "kinds", "dtype", "size", "count", "index", "operands", "reason", "source", "times")
    PLACE_FIELD_NUMBER: _ClassVar[int]
    CAUSE_FIELD_NUMBER: _ClassVar[int]
    KINDS_FIELD_NUMBER: _ClassVar[int]
    DTYPE_FIELD_NUMBER: _ClassVar[int]
    SIZE_FIELD_NUMBER: _ClassVar[int]
    COUNT_FIELD_NUMBER: _ClassVar[int]
    INDEX_FIELD_NUMBER: _ClassVar[int]
    OPERANDS_FIELD_NUMBER: _ClassVar[int]
    REASON_FIELD_NUMBER: _ClassVar[int]
    SOURCE_FIELD_NUMBER: _ClassVar[int]
    TIMES_FIELD_NUMBER: _ClassVar[int]
    place: Place
    cause: str
    kinds: int
    dtype: str
    size: int
    count: int
    index: _containers.RepeatedScalarFieldContainer[int]
    operands: _containers.RepeatedCompositeFieldContainer[Operand]
    reason: str
    source: Place
    times: int
    def __init__(self, place: _Optional[_Union[Place, _Mapping]] = ..., cause: _Optional[str] = ..., kinds: _Optional[int] = ..., dtype: _Optional[str] = ..., size: _Optional[int] = ..., count: _Optional[int] = ..., index: _Optional[_Iterable[int]] = ..., operands: _Optional[_Iterable[_Union[Operand, _Mapping]]] = ..., reason: _Optional[str] = ..., source: _Optional[_Union[Place, _Mapping]] = ..., times: _Optional[int] = ...) -> None: ...

class Verdict(_message.Message):
    __slots__ = ("harm", "headline", "step", "frame", "birth", "path", "path_length", "statement", "statement_line")
    HARM_FIELD_NUMBER: _ClassVar[int]
    HEADLINE_FIELD_NUMBER: _ClassVar[int]
    STEP_FIELD_NUMBER: _ClassVar[int]
    FRAME_FIELD_NUMBER: _ClassVar[int]
    BIRTH_FIELD_NUMBER: _ClassVar[int]
    PATH_FIELD_NUMBER: _ClassVar[int]
    PATH_LENGTH_FIELD_NUMBER: _ClassVar[int]
    STATEMENT_FIELD_NUMBER: _ClassVar[int]
    STATEMENT_LINE_FIELD_NUMBER: _ClassVar[int]
    harm: str
    headline: str
    step: int
    frame: Frame
    birth: Birth
    path: _containers.RepeatedScalarFieldContainer[str]
    path_length: int
    statement: _containers.RepeatedScalarFieldContainer[str]
    statement_line: int
    def __init__(self, harm: _Optional[str] = ..., headline: _Optional[str] = ..., step: _Optional[int] = ..., frame: _Optional[_Union[Frame, _Mapping]] = ..., birth: _Optional[_Union[Birth, _Mapping]] = ..., path: _Optional[_Iterable[str]] = ..., path_length: _Optional[int] = ..., statement: _Optional[_Iterable[str]] = ..., statement_line: _Optional[int] = ...) -> None: ...

class Failure(_message.Message):
    __slots__ = ("place", "message", "operands")
    PLACE_FIELD_NUMBER: _ClassVar[int]
    MESSAGE_FIELD_NUMBER: _ClassVar[int]
    OPERANDS_FIELD_NUMBER: _ClassVar[int]
    place: Place
    message: str
    operands: _containers.RepeatedCompositeFieldContainer[Operand]
    def __init__(self, place: _Optional[_Union[Place, _Mapping]] = ..., message: _Optional[str] = ..., operands: _Optional[_Iterable[_Union[Operand, _Mapping]]] = ...) -> None: ...

class Sent(_message.Message):
    __slots__ = ("place", "story", "meant")
    PLACE_FIELD_NUMBER: _ClassVar[int]
    STORY_FIELD_NUMBER: _ClassVar[int]
    MEANT_FIELD_NUMBER: _ClassVar[int]
    place: Place
    story: Verdict
    meant: bool
    def __init__(self, place: _Optional[_Union[Place, _Mapping]] = ..., story: _Optional[_Union[Verdict, _Mapping]] = ..., meant: bool = ...) -> None: ...

class Outcome(_message.Message):
    __slots__ = ("ops", "steps", "skipped", "verdict", "failure", "match", "absorbed", "gaps", "sent")
    OPS_FIELD_NUMBER: _ClassVar[int]
    STEPS_FIELD_NUMBER: _ClassVar[int]
    SKIPPED_FIELD_NUMBER: _ClassVar[int]
    VERDICT_FIELD_NUMBER: _ClassVar[int]
    FAILURE_FIELD_NUMBER: _ClassVar[int]
    MATCH_FIELD_NUMBER: _ClassVar[int]
    ABSORBED_FIELD_NUMBER: _ClassVar[int]
    GAPS_FIELD_NUMBER: _ClassVar[int]
    SENT_FIELD_NUMBER: _ClassVar[int]
    ops: int
    steps: int
    skipped: int
    verdict: Verdict
    failure: Failure
    match: Place
    absorbed: _containers.RepeatedCompositeFieldContainer[Birth]
    gaps: _containers.RepeatedScalarFieldContainer[str]
    sent: _containers.RepeatedCompositeFieldContainer[Sent]
    def __init__(self, ops: _Optional[int] = ..., steps: _Optional[int] = ..., skipped: _Optional[int] = ..., verdict: _Optional[_Union[Verdict, _Mapping]] = ..., failure: _Optional[_Union[Failure, _Mapping]] = ..., match: _Optional[_Union[Place, _Mapping]] = ..., absorbed: _Optional[_Iterable[_Union[Birth, _Mapping]]] = ..., gaps: _Optional[_Iterable[str]] = ..., sent: _Optional[_Iterable[_Union[Sent, _Mapping]]] = ...) -> None: ...
