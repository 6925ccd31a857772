"""What TensorFlow's op types mean in the neutral model. Nothing here needs TensorFlow."""

import re

from tensorstep.core.model import Phase, Role

# Ops whose output is their first input, unchanged. Merge gives whichever input arrived.
FORWARDING_OPS = frozenset(
    """
    Copy CopyHost DeepCopy EnsureShape Enter Exit GuaranteeConst Identity LoopCond Merge
    NextIteration PlaceholderWithDefault PreventGradient RefEnter RefExit RefIdentity RefMerge
    RefNextIteration RefSwitch Snapshot StopGradient Switch _HostRecv _HostSend _Recv _Retval _Send
    _SwitchN
    """.split()
)
# Ops that look at the shape of their input, and at none of its elements.
SHAPE_OPS = frozenset({"OnesLike", "Rank", "Shape", "ShapeN", "Size", "VariableShape", "ZerosLike"})
LOOP_OPS = frozenset({"StatelessWhile", "While"})
BRANCH_OPS = frozenset({"Case", "If", "StatelessCase", "StatelessIf"})

_OPS = {
    Role.MOVE: """
        Assign AssignVariableOp BatchToSpace BatchToSpaceND BroadcastTo CheckNumerics
        CheckNumericsV2 Concat ConcatV2 Const DepthToSpace Diag DiagPart DynamicPartition
        DynamicStitch ExpandDims Fill Gather GatherNd GatherV2 HostConst IdentityN MatrixBandPart
        MatrixDiag MatrixDiagPart MatrixDiagPartV2 MatrixDiagPartV3 MatrixDiagV2 MatrixDiagV3
        MatrixSetDiag MatrixSetDiagV2 MatrixSetDiagV3 MirrorPad OneHot Pack Pad PadV2
        ParallelConcat ParallelDynamicStitch Print RandomShuffle Reshape Reverse ReverseSequence
        ReverseV2 Roll ScatterNdUpdate ScatterUpdate Select SelectV2 Slice SpaceToBatch
        SpaceToBatchND SpaceToDepth SparseToDense Split SplitV Squeeze StridedSlice
        StridedSliceGrad TensorListConcatV2 TensorListFromTensor TensorListGather TensorListGetItem
        TensorListPopBack TensorListPushBack TensorListSetItem TensorListStack TensorScatterUpdate
        TensorStridedSliceUpdate Tile Transpose Unique UniqueV2 Unpack _EagerConst
    """,
    Role.MAP: """
        Abs Acos Acosh Add AddN AddV2 Angle Asin Asinh AssignAdd AssignAddVariableOp AssignSub
        AssignSubVariableOp Atan Atan2 Atanh BesselI0 BesselI0e BesselI1 BesselI1e Betainc BiasAdd
        BiasAddV1 Cast Ceil ClipByValue Complex ComplexAbs Conj Cos Cosh Digamma Div DivNoNan Elu
        EluGrad Erf Erfc Erfinv Exp Expm1 Floor FloorDiv FloorMod Igamma Igammac Imag Inv InvGrad
        LeakyRelu LeakyReluGrad Lgamma Log Log1p Maximum Minimum Mod Mul MulNoNan Ndtri Neg
        NextAfter Polygamma Pow Real RealDiv Reciprocal ReciprocalGrad Relu Relu6 Relu6Grad ReluGrad
        Rint Round Rsqrt RsqrtGrad Selu SeluGrad Sigmoid SigmoidGrad Sign Sin Sinh Softplus
        SoftplusGrad Softsign SoftsignGrad Sqrt SqrtGrad Square SquaredDifference Sub Tan Tanh
        TanhGrad TruncateDiv TruncateMod Xdivy Xlog1py Xlogy Zeta
    """,
    Role.DECIDE: """
        All Any ApproximateEqual ArgMax ArgMin Bucketize Equal Greater GreaterEqual InTopK InTopKV2
        Less LessEqual LogicalAnd LogicalNot LogicalOr LowerBound Multinomial NotEqual
        StatelessMultinomial UpperBound Where
    """,
    Role.CHECK: "IsFinite IsInf IsNan",
    Role.ENTER: """
        EagerPyFunc IteratorGetNext IteratorGetNextSync MultiDeviceIteratorGetNextFromShard
        OptionalGetValue Placeholder PlaceholderV2 PyFunc PyFuncStateless QueueDequeue
        QueueDequeueMany QueueDequeueManyV2 QueueDequeueUpTo QueueDequeueUpToV2 QueueDequeueV2
        ReadVariableOp ResourceGather ResourceGatherNd Restore RestoreV2 VarHandleOp Variable
        VariableV2 _Arg _DeviceArg
    """,
    Role.ALLOCATE: "Empty",
}
_ROLES = dict.fromkeys(FORWARDING_OPS | SHAPE_OPS, Role.MOVE) | {
    op: role for role, ops in _OPS.items() for op in ops.split()
}
_UPDATES = ("Apply", "ResourceApply", "SparseApply", "ResourceSparseApply")
_GRADIENT_SCOPE = re.compile(r"(^|/)(gradients|gradient_tape)(_\d+)?/")
# A transposed convolution is a forward Conv2DBackpropInput.
_GRADIENT_OP = re.compile(r"Grad(V\d)?$|Backprop(?!Input)|^__backward|^__inference___backward")


def graph_op_role(op: str, dtype: str = "") -> Role:
    """The role of an op type. The output's dtype, where known, tells what a Cast does."""
    if op == "Cast" and dtype.startswith(("int", "uint", "bool")):
        return Role.DECIDE
    return _ROLES.get(op, Role.MIX)


def graph_op_phase(op: str, name: str = "") -> Phase:
    """The phase of a node, from the scopes in its name, or failing a name from its op type."""
    if op.startswith(_UPDATES):
        return Phase.OPTIMIZER
    type_tells = not name or "_grad/" in name  # as under a `tf.gradients` with a name of its own
    if _GRADIENT_SCOPE.search(name) or (type_tells and _GRADIENT_OP.search(op)):
        return Phase.BACKWARD
    return Phase.FORWARD
