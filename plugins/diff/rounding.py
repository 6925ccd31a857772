"""How much error rounding explains: what an op makes of its operands' errors, and its own."""

import re
from enum import IntEnum, auto
from typing import NamedTuple

import numpy as np

from tensorstep.core.model import Array, Role
from tensorstep.plugins.diff.matching import SUMMING, Evidence, Links
from tensorstep.plugins.diff.side import FEW, Side

_FLOAT32 = 2.0**-23  # narrower dtypes accumulate in it
_TF32 = 2.0**-10  # in which accelerators multiply float32 matrices
_LARGEST_GAIN = 1e9
_DEEPEST_GAP = 24  # ops without a partner, through which an error is carried
_MOST_GAINED = 1000  # on the way through them, in a forward pass; less where errors are large
_SCATTER = 4  # pairs, over which an error is remembered where one measurement says little
_MANY = 64  # elements, over which errors average out
_NOISE = 0.25  # a tensor with this much error is rounding and little else


class Family(IntEnum):
    """Ops that treat errors alike."""

    OTHER = auto()
    SUM = auto()  # of a few terms: absolute errors add up, and may meet a small result
    GENTLE = auto()  # no steeper than 1
    PRODUCT = auto()
    POWER = auto()
    CONTRACTION = auto()
    REDUCTION = auto()
    EXPONENTIAL = auto()  # an absolute error becomes a relative one
    ATTENTION = auto()
    NORMALISATION = auto()
    POLE = auto()  # steep near 0
    JUMP = auto()  # the least error may flip an element
    ORDER = auto()  # the least error may swap two elements
    SOLVER = auto()


_KINDS = {
    Family.SUM: r"add|sub|subtract|rsub|addn|biasadd|addany|lerp",
    Family.JUMP: r"(threshold|.*relu6?|hardtanh|abs|maxpool.*)(backward|grad)|selectandscatter.*"
    r"|floor.*|ceil|round|rint|trunc|sign|sgn|rem|remainder|f?mod|.*quantize.*|heaviside",
    Family.ORDER: r"(arg)?sort|topk|argpartition|unique.*|searchsorted|multinomial",
    Family.PRODUCT: r"mul|multiply|sqrt|neg|negative|addcmul",
    Family.POWER: r"pow|power|integerpow|square",
    Family.CONTRACTION: r"linear|(add|b|badd[b]?)?m[mv]|(batch|fused)?matmul|gemm|dot(general)?"
    r"|einsum|tensordot|conv(olution|\dd|generaldilated|transpose)?|depthwiseconv.*",
    Family.REDUCTION: r"(nan|cum|window)?sum|biasaddgrad|.*segmentsum|(index|scatter)add",
    Family.EXPONENTIAL: r"exp|exp2|expm1|(safe)?softmax|sinh|cosh",
    Family.ATTENTION: r".*attention(forcpu)?",
    Family.NORMALISATION: r".*(layer|batch|group|instance|rms)norm(legit.*)?|var|std|varmean",
    Family.POLE: r"(real|true)?div(ide)?|addcdiv|reciprocal|rsqrt|log(2|10|1p)?|tan"
    r"|a(rc)?(cos|sin)",
    Family.SOLVER: r".*(solve|cholesky|lstsq|svd|eig).*|(linalg)?(p?inv|qr|lu|(slog)?det).*",
    Family.GENTLE: r".*(elu6?|pool.*|pad.*)|tanh|sigmoid|logistic|silu|swish|erfc?|sin|cos|abs|mean"
    r"|a?(max|min)(imum)?|clamp.*|clip|softplus|logsoftmax|logsumexp|to|tocopy|copy|cast|astype"
    r"|convertelementtype|embedding|hard(tanh|swish|sigmoid)|windowmax|identity|maskedfill",
}


class Allowance(NamedTuple):
    """For each row, relative errors: that of its operands, that to expect of it, and the limit."""

    incoming: Array
    expected: Array
    limit: Array


def allowance(links: Links) -> Allowance:
    side, paired = links.side, links.paired & ~links.aside
    flow = _Flow(side, links.other)
    scattered = paired & ((links.evidence != Evidence.ELEMENTS) | (side.size < FEW))
    averaged = scattered & (side.size >= _MANY) & ~side.is_training
    # A few flips of a condition, as in where(x > 0, x, 0), explain no error that is everywhere.
    flips = (side.epsilon[side.operands] == 0) & ~paired[side.operands]
    flips &= side.size[side.operands] == side.size[side.readers]
    broad = averaged | (links.breadth > FEW + side.size / 20)
    if not side.has_value.any() and max(side.usual_epsilon, links.other.usual_epsilon) <= _FLOAT32:
        broad |= ~paired & ~side.is_training
    flow.gain[flips & broad[side.readers]] = 0
    # A norm does not show errors in the smallest elements, which a division makes the largest.
    measured = np.maximum(links.error, (links.error > 0) * side.epsilon / 4)
    measured[side.prints.fill | ~paired] = 0  # a mask's number is of no account
    errors, plain = measured.copy(), measured.copy()  # with the ops' gains, and without
    guessed = flow.of(np.flatnonzero(scattered | ~paired))
    for turn in range(_DEEPEST_GAP):
        if turn == _SCATTER:
            guessed = flow.of(np.flatnonzero(~paired))
        rows = guessed.rows
        weight = np.where(paired[rows], 0.7, 1.0) * ~side.prints.fill[rows]
        incoming, expected = guessed.carry(errors, plain)
        incoming = np.where(flow.jumps[rows], expected, np.maximum(incoming, flow.own[rows]))
        # Each estimate errs on the safe side, so a chain of them would explain anything.
        most = np.fmin(_MOST_GAINED * incoming, np.fmax(incoming**0.5, 2 * incoming))
        expected = np.where(side.is_training[rows], expected, np.fmin(expected, most))
        errors[rows] = np.fmax(measured[rows], weight * expected)
        plain[rows] = np.fmax(measured[rows], weight * incoming)
    incoming, expected = flow.of(np.arange(side.count)).carry(errors, plain)
    limit = expected * margin(incoming + flow.own)
    # Gradients and updates are sums that nearly cancel, with errors that gather in few elements.
    limit[side.is_training] *= 2.5
    # Statistics average most of an error away, though in float32 they add a little of their own.
    limit[averaged] /= np.where(limit[averaged] < 1e-3, 6, 3)
    summing = side.epsilon.clip(2.0**-52, _FLOAT32) * np.sqrt(side.size.clip(0, 1 << 17)) / 16
    limit[scattered] += np.where(side.epsilon > 0, summing, SUMMING)[scattered]
    limit[expected > _NOISE] = np.inf
    return Allowance(incoming, expected, limit)


def margin(error: Array) -> Array:
    """By how much an error may exceed the estimate. A fine dtype leaves room to be generous."""
    return np.asarray(1.5 * np.clip(error, 1e-17, 1e-2) ** (-1 / 6))


def is_unlike_rounding(links: Links, expected: Array, incoming: Array) -> Array:
    """Errors that are small as a whole, but show by their form.

    Rounding errs in both directions, and a wrong epsilon or factor in one. Rounding touches
    elements alike, so where the operands are equal it leaves no few of them far off.
    """
    side, prints = links.side, links.side.prints
    epsilon = np.maximum(side.epsilon, links.other.epsilon[links.partner])
    rescaled = links.slope > 4 * expected + 8 * np.maximum(epsilon, _FLOAT32 / 1000)
    rescaled |= (
        (links.slope > 1.5 * expected + epsilon / 2) & (epsilon > _TF32 / 2) & ~side.is_training
    )
    local = links.error * np.sqrt(side.size / links.breadth) * prints.rms / prints.peak
    spiked = (incoming == 0) & (links.breadth > 0) & (local > 4 * expected * margin(expected))
    return np.asarray((rescaled | spiked & links.twin) & (side.size >= _MANY) & (epsilon > 0))


def _family(kind: str) -> Family:
    found = (family for family, kinds in _KINDS.items() if re.fullmatch(kinds, kind))
    return next(found, Family.OTHER)


class _Flow:
    """`gain` has an item for each edge. `own` is the error of a row whose operands have none."""

    def __init__(self, side: Side, other: Side) -> None:
        self.side, prints = side, side.prints
        family = side.by_kind(_family, np.int8)
        family[(family == Family.OTHER) & side.has_role(Role.MOVE, Role.VARIABLE)] = Family.GENTLE
        decides = (side.epsilon == 0) & side.reading(side.epsilon > 0)
        family[decides & (family != Family.ORDER)] = Family.JUMP
        family[(family == Family.ORDER) & (side.epsilon > 0)] = Family.GENTLE  # the sorted values
        # No rounding flips a comparison of integers, or of a mask that is held as 0.0 and 1.0.
        shaky = (side.epsilon > 0) & (prints.telling | ~prints.known)
        family[(family == Family.JUMP) & ~side.reading(shaky)] = Family.GENTLE
        self.family, self.jumps = family, np.isin(family, [Family.JUMP, Family.ORDER])
        self._rms = np.where(prints.fill, 0, np.maximum(prints.rms, prints.masked))
        self._terms = np.maximum(side.size[side.first_operand] / prints.size, 1)  # of each element
        self.gain = np.nan_to_num(self._gains(), nan=1.0).clip(0, _LARGEST_GAIN)
        self.gain[~(prints.known[side.readers] & prints.known[side.operands])] = 4
        self.gain[(side.epsilon[side.operands] == 0) | (side.epsilon[side.readers] == 0)] = 1
        inner = np.minimum(side.epsilon, _FLOAT32) * np.sqrt(self._terms) / 8
        if _accelerated(side) or _accelerated(other):
            multiplies = np.isin(family, [Family.CONTRACTION, Family.ATTENTION, Family.OTHER])
            inner[multiplies & (side.epsilon == _FLOAT32)] = _TF32 / 2
        # Inside a fused op, roundings are amplified like the errors of its operands.
        mixes = side.has_role(Role.MIX, Role.SKIP_NAN)
        self.inner = np.where(mixes, side.epsilon / 4 + inner, 0)
        subnormal = np.where(side.epsilon == 2.0**-10, np.fmin(2.0**-25 / prints.rms, 0.02), 0)
        self.own = side.epsilon / 2 + subnormal
        self.own[side.arity == 0] *= 4  # how it was computed is not known

    def of(self, rows: Array) -> "_Part":
        return _Part(self, rows)

    def _gains(self) -> Array:
        side, prints = self.side, self.side.prints
        readers, operands = side.readers, side.operands
        ours, theirs = self._rms[readers], self._rms[operands]
        gains, families = np.ones(len(readers)), self.family[readers]
        for family in np.flatnonzero(np.bincount(families)).tolist():
            edges = np.flatnonzero(families == family)
            rows, first = readers[edges], side.first_operand[readers[edges]]
            shrinking = theirs[edges] / ours[edges]
            cancelling = self._rms[first] * np.sqrt(self._terms[rows]) / ours[edges]
            match family:
                case Family.SUM:
                    gain = shrinking
                case Family.GENTLE:
                    gain = np.fmax(shrinking, 1)
                case Family.PRODUCT:
                    gain = np.where(side.arity[rows] == 2, self._product(edges, self._rms), 0)
                    gain = np.fmax(gain / ours[edges], np.where(side.arity[rows] > 2, 2, 1))
                case Family.POWER:
                    gain = np.full(len(edges), 2.5)
                case Family.CONTRACTION:
                    terms = np.sqrt(self._product(edges, prints.size) / prints.size[rows])
                    self._terms[rows] = np.maximum(terms, 1)
                    gain = np.fmax(self._product(edges, self._rms) * terms**0.5 / ours[edges], 1)
                case Family.REDUCTION:
                    gain = np.fmax(cancelling, 1)
                case Family.EXPONENTIAL:
                    gain = np.fmax(theirs[edges], 1)
                case Family.ATTENTION:
                    gain = 1.5 * np.fmax(self._rms[first] ** 2, 1)
                case Family.NORMALISATION:
                    gain = 1.5 * np.fmax(self._rms[first] / prints.std[first], 1)
                    saved = side.trace.columns["slot"][rows] > 0
                    gain = np.where(saved, np.fmax(self._rms[first] / ours[edges], 4), gain)
                case Family.POLE:
                    gain = self._steepness(rows)
                case Family.SOLVER:
                    gain = np.full(len(edges), 100.0)
                case Family.OTHER:
                    gain = 2 * np.fmax(cancelling, 1)
                case _:
                    continue
            gains[edges] = gain
        return gains

    def _product(self, edges: Array, figure: Array) -> Array:
        """For each edge, the product of a figure over its reader's operands, but for a bias."""
        side = self.side
        readers, operands = side.readers[edges], side.operands[edges]
        is_bias = (side.arity[readers] > 2) & side.trace.rows_formed(lambda f: f.ndim == 1)[
            operands
        ]
        logs = np.where(is_bias, 0, np.log(figure[operands]))
        return np.asarray(np.exp(np.bincount(readers, logs, side.count)[readers]))

    def _steepness(self, rows: Array) -> Array:
        """How much nearer to 0 the last operand comes than it usually is."""
        side, prints = self.side, self.side.prints
        last = side.operands[side.starts[rows + 1] - 1]
        least = np.maximum(prints.low[last], -prints.high[last])
        gain = np.where(least > 0, prints.rms[last] / least, 10.0 * prints.size[last])
        crest, before = prints.peak[rows] / prints.rms[rows], prints.peak[last] / prints.rms[last]
        by_number = (side.arity[rows] == 1) & (np.abs(crest / before - 1) < 0.02)
        is_log = side.by_kind(lambda kind: kind.startswith("log"), bool)[rows]
        gain = np.where(by_number, 1, gain)
        return np.fmax(np.where(is_log, np.fmax(gain**0.5, 1 / prints.rms[rows]), gain), 1)


class _Part:
    """Some rows, with the edges into them."""

    def __init__(self, flow: _Flow, rows: Array) -> None:
        side, self.rows = flow.side, rows
        wanted = np.zeros(side.count, bool)
        wanted[rows] = True
        edges = np.flatnonzero(wanted[side.readers])
        self._readers = (np.cumsum(wanted) - 1)[side.readers[edges]]
        self._operands, self._gain = side.operands[edges], flow.gain[edges]
        self._inner, self._own = flow.inner[side.readers[edges]], flow.own[rows]
        self._jumps = np.flatnonzero(flow.jumps[rows])
        jumps = rows[self._jumps]
        ordered = flow.family[jumps] == Family.ORDER
        self._rivals = np.where(ordered, side.prints.size[side.first_operand[jumps]], 1)
        crest = np.where(
            side.epsilon[jumps] > 0, side.prints.peak[jumps] / side.prints.rms[jumps], 1
        )
        self._one_flip = np.nan_to_num(crest, nan=1) / np.sqrt(side.prints.size[jumps])

    def carry(self, errors: Array, plain: Array) -> tuple[Array, Array]:
        """The largest `plain` error among each row's operands, and the error to expect of it."""
        incoming, expected = np.zeros((2, len(self.rows)))
        np.maximum.at(incoming, self._readers, plain[self._operands])
        passed = np.fmax((errors[self._operands] + self._inner) * self._gain, 0)
        np.maximum.at(expected, self._readers, passed)
        shaken = expected[self._jumps]
        expected[self._jumps] = np.sqrt(shaken * self._rivals) + (shaken > 0) * self._one_flip / 3
        expected[np.isinf(incoming)] = np.inf
        return incoming, expected + self._own


def _accelerated(side: Side) -> bool:
    return any(re.search("cuda|gpu|tpu", form.device, re.I) for form in side.trace.forms)
