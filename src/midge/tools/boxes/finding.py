"""Finds the boxes in a picture, as an export for frames of its size would."""

from collections.abc import Sequence
from functools import lru_cache, partial
from pathlib import Path

from midge.api import Model, TensorInfo, load
from midge.data import Preprocessing
from midge.data.images import decode_image, layout
from midge.data.notes import Notes
from midge.data.packed import with_packed
from midge.data.reader import IMAGE_SUFFIXES
from midge.data.taps import spans
from midge.data.values import Converter, squeezed
from midge.dtypes import Array
from midge.errors import InputError
from midge.graph import Subgraph
from midge.tools.boxes.decoder import Decoder
from midge.tools.boxes.options import Box, Boxes
from midge.tools.evaluation.points import ONE


def own_size(info: TensorInfo) -> tuple[int, int]:
    """The width and the height of the pictures that an input takes."""
    match squeezed(info.shape):
        case (height, width, 3) | (3, height, width) | (height, width):
            return width, height
    raise InputError(f"the input {info} has no rows and columns, so it takes no pictures.")


def decoder_for(
    boxes: Boxes,
    detector: Subgraph,
    outputs: Sequence[TensorInfo],
    converter: Converter,
    size: tuple[int, int],
    labels: Sequence[str],
) -> Decoder:
    """For pictures of this width and height."""
    options, picture, input_size = converter.options, size[::-1], layout(converter, size)[:2]
    placed = spans(picture, input_size, options.resize or "stretch", options.interpolation)
    decoder = Decoder(boxes, detector, outputs, input_size, picture, placed)
    if labels and decoder.classes not in (None, len(labels)):
        raise InputError(
            f"there are {len(labels)} labels, but the detector has {decoder.classes} classes"
            f"{', with the background' * (boxes.head == 'fomo')}. Give --labels one label a line."
        )
    return decoder


class BoxFinder:
    def __init__(self, model: Model, boxes: Boxes, given: Preprocessing, labels: Sequence[str]) -> None:
        if len(model.inputs) != 1:
            raise InputError(f"{model._source}: a detector has one input, not {len(model.inputs)}.")
        self._labels, (info,) = labels, model.inputs
        self._converter = Converter(info, with_packed(given, info), Notes())
        detector = model._recipe.graph().subgraphs[model._description.subgraph]
        decoder = partial(decoder_for, boxes, detector, model.outputs, self._converter)
        self._decoder = lru_cache(8)(lambda size: load(decoder(size, labels).content))

    def find(self, path: Path, outputs: Sequence[Array]) -> list[Box]:
        is_picture = path.suffix.lower() in IMAGE_SUFFIXES
        size = decode_image(path, self._converter).size if is_picture else own_size(self._converter.info)
        table, count = self._decoder(size).run(*outputs)
        return [
            Box(
                index, self._labels[index] if 0 <= index < len(self._labels) else None, points / ONE, *corners
            )
            for index, points, *corners in table[:count].tolist()
        ]
