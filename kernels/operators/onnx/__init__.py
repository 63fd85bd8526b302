"""`load_onnx`, which makes a pipeline of an ONNX model. The other modules here need the `onnx` package."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

from clspool.errors import InvalidJobError
from clspool.kernels.operators.network.product_variants import PRECISIONS, Precision
from clspool.kernels.tracing.pipeline import Pipeline

if TYPE_CHECKING:
    from onnx import ModelProto


def load_onnx(model: str | os.PathLike[str] | bytes | ModelProto, *, precision: Precision = "float32") -> Pipeline:
    """Read a trained model as a pipeline, which can run by itself or as a step of another.

    Parameters
    ----------
    model : path, bytes or ModelProto
        Weights in other files are read only from the folder of a path.
    precision : {"float32", "tf32"}
        "tf32" lets products and convolutions round their factors to 11 bits, on a device that has that format.

    Returns
    -------
    Pipeline
        It takes the graph's inputs in order, less the initializers. It gives one output as an array, and several as a
        dict in the graph's order.

    Raises
    ------
    InvalidJobError
        If the model cannot be read, or has nodes that are not supported. It names them all.

    Examples
    --------
    >>> import onnx.parser
    >>> text = '<opset_import: ["": 17]> rectify (float[N] x) => (float[N] y) { y = Relu(x) }'
    >>> engine.run(k.load_onnx(onnx.parser.parse_model(text)), np.float32([-1, 2]))
    array([0., 2.], dtype=float32)
    """
    if precision not in PRECISIONS:
        raise InvalidJobError(f"load_onnx: precision is {precision!r}; it must be 'float32' or 'tf32'")
    try:
        import onnx  # noqa: F401
    except ImportError:
        raise InvalidJobError("ONNX models need the onnx package: pip install 'clspool[onnx]'") from None
    from clspool.kernels.operators.onnx.network import Network, OnnxPipeline
    from clspool.kernels.operators.onnx.passes import optimised
    from clspool.kernels.operators.onnx.reading import read_model

    return OnnxPipeline(Network(optimised(read_model(model)), precision))
