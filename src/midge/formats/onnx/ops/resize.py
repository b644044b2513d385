"""Resize. TFLite's own ops do it where they sample the same places, and else each axis takes a table."""

import numpy as np

from midge.dtypes import FLOAT32, FLOAT64, Array
from midge.errors import UnsupportedError
from midge.formats.onnx.node import Handler, Node
from midge.formats.onnx.ops.dense import dense
from midge.formats.onnx.ops.indexing import places, take
from midge.formats.onnx.ops.window import NHWC, as_image, like_input
from midge.formats.onnx.value import Value
from midge.graph import check_shape

_SAMPLINGS = ((False, False), (False, True), (True, False))  # TFLite's align_corners and half_pixel_centers


def resize(node: Node) -> Value:
    x, mode, scales = node[0], node.setting("mode"), _scales(node)
    if mode not in ("nearest", "linear", "cubic"):
        raise UnsupportedError(f"the mode {mode!r}")
    if not node.setting("sizes"):  # inference rounds 9 * 5/3 down to 14, unlike ONNX Runtime and PyTorch
        node.shapes = [tuple(int(np.float32(scales.get(axis, 1)) * n) for axis, n in enumerate(x.shape))]
    sources = {
        axis: _sources(node, x.shape[axis], node.shape[axis], scale)
        for axis, scale in scales.items()
        if scale != 1
    }
    if mode == "nearest":
        sources = {axis: _nearest(node, each).clip(0, x.shape[axis] - 1) for axis, each in sources.items()}
    if not sources:
        return x
    smooths = node.setting("antialias") and min(scales.values()) < 1
    if mode != "cubic" and not smooths and (direct := _by_tflite(node, sources, mode == "nearest")):
        return direct
    for axis, each in sources.items():
        if mode == "nearest":
            x = take(x, axis, each.astype(np.int64))
        else:
            x = dense(x.swap(axis, -1), x.like(_blend(node, each, x.shape[axis], scales[axis]))).swap(
                axis, -1
            )
    return x


def _scales(node: Node) -> dict[int, float]:
    x = node[0]
    axes = [x.axis(axis) for axis in node.setting("axes", range(x.rank))]
    if not (sizes := node.setting("sizes")):
        return dict(zip(axes, node.setting("scales"), strict=True))
    scales = [size / x.shape[axis] for axis, size in zip(axes, sizes, strict=True)]
    if policy := {"not_larger": min, "not_smaller": max}.get(node.setting("keep_aspect_ratio_policy")):
        scales = [policy(scales)] * len(axes)
    return dict(zip(axes, scales, strict=True))


def _sources(node: Node, extent: int, size: int, scale: float) -> Array:
    """Where in the input each output lies. In float32, so that ties fall as they do in ONNX Runtime."""
    outputs = places(size).astype(np.float32 if node.setting("mode") == "nearest" else float)
    centred: Array = (outputs + 0.5) / scale - 0.5
    match mode := node.setting("coordinate_transformation_mode", "asymmetric"):
        case "half_pixel":
            return centred
        case "pytorch_half_pixel":
            return centred * (size > 1)
        case "half_pixel_symmetric":
            return np.asarray(centred + (extent - size / scale) / 2)
        case "tf_half_pixel_for_nn":
            return centred + 0.5
        case "asymmetric":
            return np.asarray(outputs / scale)
        case "align_corners":
            return np.asarray(outputs * (extent - 1) / max(size - 1, 1))
    raise UnsupportedError(f"the coordinates {mode!r}")


def _nearest(node: Node, sources: Array) -> Array:
    choices = {
        "floor": np.floor(sources),
        "ceil": np.ceil(sources),
        "round_prefer_floor": np.ceil(sources - 0.5),
        "round_prefer_ceil": np.floor(sources + 0.500001),  # with ties that float32 just misses
    }
    return np.asarray(choices[node.setting("nearest_mode", "floor")])


def _by_tflite(node: Node, sources: dict[int, Array], is_nearest: bool) -> Value | None:
    x = node[0]
    if x.rank in (3, 4) and min(sources) >= 2:
        image, order, axes = as_image(x), NHWC, list(range(2, x.rank))
    elif x.rank == 4 and set(sources) <= {1, 2}:
        image, order, axes = x, (0, 1, 2, 3), [1, 2]
    else:
        return None

    def agrees(axis: int, corners: bool, centres: bool) -> bool:
        extent, size = x.shape[axis], node.shape[axis]
        ends = corners and size > 1
        found = (places(size).astype(np.float32) + centres / 2) * (
            np.float32(extent - ends) / np.float32(size - ends)
        )
        found = np.floor(found + corners / 2) if is_nearest else found - centres / 2
        wanted = sources.get(axis, places(size))
        return np.allclose(found.clip(0, extent - 1), wanted.clip(0, extent - 1), rtol=1e-6, atol=1e-6)

    for corners, centres in _SAMPLINGS:
        if all(agrees(axis, corners, centres) for axis in axes):
            size, stored = [1, *(node.shape[axis] for axis in axes)][-2:], image.laid(order)
            output = x.net.emit(
                "RESIZE_NEAREST_NEIGHBOR" if is_nearest else "RESIZE_BILINEAR",
                [stored, size],
                (stored.shape[0], *size, stored.shape[3]),
                align_corners=corners,
                half_pixel_centers=centres,
            )
            return like_input(node, Value.of(x.net, output, order))
    return None


def _blend(node: Node, sources: Array, extent: int, scale: float) -> Array:
    """The weight of each input in each output."""
    shrink = min(scale, 1) if node.setting("antialias") else 1
    reach = int(2 / shrink) + 2
    check_shape((len(sources), extent + 2 * reach), FLOAT64, "its table of weights")
    node.net.spend(len(sources) * (extent + 2 * reach) * FLOAT32.size)
    gaps = abs(np.arange(-reach, extent + reach) - sources[:, None]) * shrink
    if node.setting("mode") == "linear":
        weights = (1 - gaps).clip(min=0)
    else:  # Keys' cubic convolution
        a = node.setting("cubic_coeff_a")
        near, far = ((a + 2) * gaps - (a + 3)) * gaps**2 + 1, a * (((gaps - 5) * gaps + 8) * gaps - 4)
        weights = np.select([gaps <= 1, gaps < 2], [near, far])
    inside = weights[:, reach:-reach]
    if not node.setting("exclude_outside"):  # the edges are repeated
        inside[:, 0] += weights[:, :reach].sum(1)
        inside[:, -1] += weights[:, -reach:].sum(1)
    return np.asarray(inside / inside.sum(1, keepdims=True))


OPS: dict[str, Handler] = {"Resize": resize, "Upsample": resize}
