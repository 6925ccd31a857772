"""What each type of op does with the elements of its operands."""

from tensorstep.core.model import Role
from tensorstep.plugins.backends.onnx.graphs import Node
from tensorstep.plugins.backends.onnx.messages import TensorProto

_NAMES = {
    Role.MAP: """Abs Acos Acosh Add Asin Asinh Atan Atanh BiasGelu Cast CastLike Ceil Celu Clip Cos
        Cosh DequantizeLinear Div Dropout Elu Erf Exp FastGelu Floor Gelu HardSigmoid HardSwish
        LeakyRelu Log Max Mean Min Mish Mod Mul Neg PRelu Pow QuickGelu Reciprocal Relu Round Selu
        Shrink Sigmoid Sign Sin Sinh Softplus Softsign Sqrt Sub Sum Swish Tan Tanh
        ThresholdedRelu""",
    Role.MOVE: """CenterCropPad Compress Concat ConcatFromSequence Constant ConstantOfShape
        DepthToSpace Expand Flatten Gather GatherElements GatherND Identity OneHot Optional
        OptionalGetElement Pad Reshape ReverseSequence Scatter ScatterElements ScatterND
        SequenceAt SequenceConstruct SequenceErase SequenceInsert Slice SpaceToDepth Split
        SplitToSequence Squeeze TensorScatter Tile Transpose Trilu Unsqueeze Where""",
    # The gates of the recurrent ops clip a NaN to a number on the CPU, which hides it as well.
    Role.DECIDE: """ArgMax ArgMin Binarizer DynamicQuantizeLinear DynamicQuantizeLSTM
        DynamicQuantizeMatMul Equal Greater GreaterOrEqual GRU Hardmax Less LessOrEqual
        LinearClassifier LSTM Multinomial NonMaxSuppression NonZero QuantizeLinear RNN SVMClassifier
        TopK""",
    Role.CHECK: "IsInf IsNaN",
}
_ROLES = {name: role for role, names in _NAMES.items() for name in names.split()}
_INEXACT = {n for name, n in TensorProto.DataType.items() if "FLOAT" in name or name == "DOUBLE"}
_BY_SHAPE = frozenset(
    """ConstantOfShape EyeLike OptionalHasElement RandomNormalLike RandomUniformLike SequenceLength
    Shape Size""".split()
)
_RANDOM = frozenset(
    "Bernoulli Multinomial RandomNormal RandomNormalLike RandomUniform RandomUniformLike".split()
)
_KNOWN_DOMAINS = ("ai.onnx", "com.microsoft")  # the ops of others come from the user's library
LITERALS = ("Constant", "ConstantOfShape")
REARRANGING = frozenset(  # their output has the elements of their first operand, each once
    "DepthToSpace Flatten Identity Reshape SpaceToDepth Squeeze Transpose Unsqueeze".split()
)


def role_of(node: Node) -> Role:
    if node.bodies:
        return Role.MOVE  # it hands on what its body has made
    if node.op == "Cast" and node.attribute("to") not in _INEXACT:
        return Role.DECIDE
    if node.op == "Equal" and len(set(node.reads)) == 1:
        return Role.CHECK
    if node.op.startswith("Scatter") and node.attribute("reduction", b"none") != b"none":
        return Role.MIX
    return _ROLES.get(node.op, Role.MIX)


def may_decide(node: Node) -> bool:
    """Whether a NaN in an operand may spoil an output that looks healthy."""
    gives_indices = node.op in ("MaxPool", "Unique") and any(node.outputs[1:])
    return gives_indices or role_of(node) is Role.DECIDE


def operands_read(node: Node) -> int:
    """How many of its first operands it reads the elements of."""
    return 0 if node.op in _BY_SHAPE else 1 if node.op == "CastLike" else len(node.reads)


def is_random(node: Node) -> bool:
    trains = node.op == "Dropout" and any(node.proto.input[2:])
    return node.op in _RANDOM or trains


def is_custom(node: Node) -> bool:
    domain = node.proto.domain
    is_known = domain.startswith(_KNOWN_DOMAINS) and "extensions" not in domain
    return bool(domain) and not node.bodies and (not is_known or domain == "ai.onnx.contrib")
