"""Writes scorer.onnx, whose own softmax overflows, and an input x.npy for it."""

import numpy as np
import onnx

MODEL = """
<ir_version: 10, opset_import: ["": 21]>
scorer (float[batch, 4] x) => (float[batch, 4] weights)
<int64[1] last = {1}>
{
    [square] scores = Mul(x, x)
    [raise] raised = Exp(scores)
    [total] sum = ReduceSum(raised, last)
    [normalise] weights = Div(raised, sum)
}
"""

onnx.save(onnx.parser.parse_model(MODEL), "scorer.onnx")
np.save("x.npy", np.array([[0, 1, 2, 1], [1, 10, 0, 2]], np.float32))
