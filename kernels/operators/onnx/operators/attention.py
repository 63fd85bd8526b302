"""Finds attention in the graph so far, where the ways in which exporters write it have all become the same nodes."""

from typing import Any

import numpy as np

from clspool.kernels.authoring.sizes import is_same, simplified
from clspool.kernels.graph import nodes
from clspool.kernels.graph.graph import holder
from clspool.kernels.graph.nodes import Kind, Node
from clspool.kernels.operators.network.attention import FEATURES, Attention
from clspool.kernels.operators.network.epilogue import Epilogue
from clspool.kernels.operators.network.matmul import FusedMatMul
from clspool.kernels.operators.network.rows import Softmax
from clspool.kernels.operators.numpy_functions.operands import are_same_sizes
from clspool.kernels.tracing.symbol import Symbol


def attended(weights: Node, values: Node) -> Any:
    """`weights @ values` by one kernel, if the weights are a softmax of a scaled and masked product, or else `None`."""
    if weights.ndim != 4 or values.ndim != 4 or not (call := _call_of(weights, Softmax)):
        return None
    (total,) = call.operands
    is_masked = total.kind is Kind.FORMULA and total.detail == "add"
    for scaled, mask in (total.operands, total.operands[::-1]) if is_masked else [(total, nodes.zeros((), np.float32))]:
        product, scale = _unscaled(scaled)
        call = _call_of(product, FusedMatMul)
        if call and [each.ndim for each in call.operands] == [4, 4] and call.detail[0].epilogue == Epilogue():
            (q, of_q), (k, of_k) = map(_unscaled, call.operands)
            return _attention(q, nodes.transpose(k, [0, 1, 3, 2]), values, mask, scale * of_q * of_k)
    return None


def _attention(q: Node, k: Node, v: Node, mask: Node, scale: float) -> Any:
    if q.shape[3] != v.shape[3] or int(q.shape[3]) not in FEATURES:
        return None
    rows, starts = zip(*map(_rows_of, (q, k, v)), strict=True)
    if _is_broadcast(mask):
        mask = mask.operands[0]
    mask = nodes.reshape(mask, (1,) * (4 - mask.ndim) + mask.shape)
    operator = Attention(int(q.shape[1]), int(q.shape[3]), scale, starts)
    return operator(*map(Symbol, (*rows, mask))).transpose(0, 2, 1, 3)


def _is_broadcast(node: Node) -> bool:
    if node.kind is not Kind.MAP or node.operands[0].ndim > node.ndim:
        return False
    axes = zip(
        node.operands[0].shape[::-1],
        node.index[::-1],
        node.shape[::-1],
        nodes.positions(node.shape)[::-1],
        strict=False,
    )
    return all(own == 1 or (is_same(index, place) and own == size) for own, index, size, place in axes)


def _rows_of(heads: Node) -> tuple[Node, int]:
    """An array of (batch, tokens, width) that holds these heads, and where in its rows they start."""
    batch, count, tokens, features = heads.shape
    rows = nodes.reshape(nodes.transpose(heads, [0, 2, 1, 3]), (batch, tokens, count * features))
    part = holder(rows)
    if part.kind is Kind.MAP and part.ndim == part.operands[0].ndim == 3 and part.shape[:2] == rows.shape[:2]:
        whole, places = part.operands[0], nodes.positions(part.shape)
        start = simplified(part.index[2] - places[2])
        is_slice = (
            type(start) is int and are_same_sizes(part.index[:2], places[:2]) and whole.shape[:2] == rows.shape[:2]
        )
        if is_slice and start % 4 == 0 and whole.shape[2] % 4 == 0:
            return whole, start
    return rows, 0


def _call_of(node: Node, kind: type) -> Node | None:
    call = node.operands[0] if node.kind is Kind.RESULT else None
    return call if call and type(call.detail[0]) is kind else None


def _unscaled(node: Node) -> tuple[Node, float]:
    """The node as another times a known number."""
    if node.kind is Kind.FORMULA and node.detail in ("multiply", "divide"):
        for other, factor in (node.operands, node.operands[::-1])[: 1 + (node.detail == "multiply")]:
            number = factor.operands[0] if factor.kind is Kind.MAP else factor
            if number.kind is Kind.CONSTANT and number.detail.array.size == 1:
                value = number.detail.array.item()
            else:
                value = float(number.detail) if number.kind is Kind.SCALAR else 0
            if value:
                return other, value if node.detail == "multiply" else 1 / value
    return node, 1
