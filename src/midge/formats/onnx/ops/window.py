"""The geometry of convolutions and pools. One dimension is treated as two, with a height of 1."""

from typing import NamedTuple

from midge.dtypes import INT16, INT32
from midge.errors import UnsupportedError
from midge.formats.onnx.node import Node
from midge.formats.onnx.ops.movement import padded
from midge.formats.onnx.value import Value

NHWC = (0, 2, 3, 1)


class Slide(NamedTuple):
    """A window's way along one axis."""

    extent: int
    size: int = 1
    stride: int = 1
    dilation: int = 1
    before: int = 0
    after: int = 0
    rounds_up: bool = False

    @property
    def span(self) -> int:
        return (self.size - 1) * self.dilation + 1

    @property
    def windows(self) -> int:
        """Their number. None starts past the input's end just because of rounding up."""
        whole, left = divmod(self.before + self.extent + self.after - self.span, self.stride)
        is_inside = (whole + 1) * self.stride < self.before + self.extent
        return whole + 1 + bool(self.rounds_up and left and is_inside)

    @property
    def padding(self) -> tuple[int, int]:
        """What the windows really cover on each side."""
        return self.before, max((self.windows - 1) * self.stride + self.span - self.before - self.extent, 0)

    def same(self, lower: bool = False) -> "Slide":
        total = max((self.extent - 1) // self.stride * self.stride + self.span - self.extent, 0)
        before = (total + lower) // 2
        return self._replace(before=before, after=total - before, rounds_up=False)


def as_image(x: Value) -> Value:
    if x.rank not in (3, 4):
        raise UnsupportedError(f"{x.rank - 2} spatial dimensions")
    return x.reshape(*x.shape[:2], *[1] * (4 - x.rank), *x.shape[2:])


def like_input(node: Node, image: Value) -> Value:
    return image.reshape(*image.shape[:2], *image.shape[6 - node[0].rank :])


def slides_of(node: Node, sizes: list[int]) -> list[Slide]:
    """For the height and the width, with the padding that the node lists."""
    count = node[0].rank - 2
    strides, dilations = (node.setting(name, [1] * count) for name in ("strides", "dilations"))
    pads = node.setting("pads", [0] * 2 * count)
    if min(*sizes, *strides, *dilations) < 1 or min(pads) < 0:
        raise ValueError("its window has a size, stride or padding out of range")
    if max(*strides, *dilations, *pads) > INT16.max or max(sizes) > INT32.max:  # TFLM's types for them
        raise UnsupportedError("a window past TFLM's range")
    axes = zip(node[0].shape[2:], sizes, strides, dilations, pads[:count], pads[count:], strict=True)
    return [Slide(1)] * (2 - count) + [Slide._make([*axis, bool(node.setting("ceil_mode"))]) for axis in axes]


def window_of(node: Node, sizes: list[int]) -> list[Slide]:
    slides, automatic = slides_of(node, sizes), node.setting("auto_pad")
    if automatic in ("SAME_UPPER", "SAME_LOWER"):
        slides = [slide.same(lower=automatic == "SAME_LOWER") for slide in slides]
    if min(slide.windows for slide in slides) < 1:
        raise ValueError(f"its window is larger than its input of {list(node[0].shape)}")
    return slides


def padding_for(
    x: Value, slides: list[Slide], fill: Value | None = None, same: bool = True
) -> tuple[Value, str]:
    """The input and TFLite's padding. Padding that TFLite has no name for takes an op."""
    is_same = all((each.before, each.windows) == (each.same().before, each.same().windows) for each in slides)
    if same and is_same and any(any(slide.padding) for slide in slides):
        return x, "SAME"
    return padded(x, [(0, 0), (0, 0), *(slide.padding for slide in slides)], fill), "VALID"
