"""The part of a chain that takes the model's outputs to classes, events or boxes.

Each has a `stage`, which is a model over the outputs in `positions`. `results` gives what the C should: for
each run, the int32 fields of the result's struct in order.
"""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from midge.api import TensorInfo, load
from midge.data import read_class_names
from midge.data.ranges import span
from midge.data.values import Converter, squeezed
from midge.dtypes import INT32, Array
from midge.errors import InputError
from midge.graph import Subgraph
from midge.tools.boxes.finding import decoder_for
from midge.tools.chain.options import Chain
from midge.tools.evaluation.classes import MAX_CLASSES, Classes
from midge.tools.evaluation.evaluate import output_position
from midge.tools.evaluation.head import Head
from midge.tools.evaluation.points import ONE, is_plain, points_model
from midge.tools.evaluation.stream import Listener, keyword_classes

Packed = Mapping[int, Sequence[str]]  # the labels in a model's metadata, by the output's position


def has_classes(chain: Chain, inputs: Sequence[TensorInfo], outputs: Sequence[TensorInfo]) -> bool:
    """Unless an option asks for classes, only one row of scores has them, and an autoencoder's has not."""
    if any(each is not None for each in (chain.labels, chain.output, chain.head, chain.top, chain.detect)):
        return True
    if len(outputs) != 1 or not is_plain(outputs[0]) or len(squeezed(outputs[0].shape)) > 1:
        return False
    size = math.prod(outputs[0].shape)
    return 0 < size <= MAX_CLASSES and all(math.prod(info.shape) != size for info in inputs)


class Classifier:
    def __init__(
        self, chain: Chain, outputs: Sequence[TensorInfo], packed: Packed, rate: float | None, source: str
    ) -> None:
        position = output_position(outputs, chain.output, source)
        info, names = outputs[position], packed.get(position) if chain.labels is None else chain.labels
        classes, head = Classes(info, names, None, chain.preprocessing.encoding), Head(info, chain.head)
        if not is_plain(info):
            raise InputError(f"the scores {info} must be float32, or have 8 or 16 bits and one scale.")
        self.positions, self.labels, self.top = [position], classes.names, chain.top or 1
        if self.top > classes.count:
            raise InputError(f"the model has {classes.count} classes, so --top cannot be {self.top}.")
        self.stage = points_model(info, head.are_logits, self.top)
        self.detector, self.keywords, self._rate = chain.detect, list[int](), rate or 1
        if detector := chain.detect:
            head.require_threshold()
            if rate is None and detector.refractory:
                raise InputError(
                    "the time between detections needs a --rate of runs. Or give --refractory 0."
                )
            self.keywords = list(dict.fromkeys(keyword_classes(detector, classes)))
            self.hold_off = detector._hold_off(self._rate)
            reach = max(map(abs, span(info))) + 1 if info.quantization else math.inf
            most = max((1 if head.are_logits else reach) * ONE * detector.smooth, abs(detector._least_points))
            self.sum_type = "int32_t" if most < INT32.max else "int64_t"

    def results(self, runs: Sequence[Sequence[Array]]) -> list[list[int]]:
        scores = np.array([outputs[self.positions[0]].ravel() for outputs in runs])
        points, best = load(self.stage).run_batch(scores, threads=1)
        rows = [np.c_[each, row[each]].ravel().tolist() for row, each in zip(points, best, strict=True)]
        if self.detector is None:
            return rows
        events: list[list[int]] = [[] for _ in runs]
        for keyword in self.keywords:
            listener = Listener(self.detector)
            listener.hear(np.arange(len(runs)) / self._rate, points[:, keyword], points[:, keyword])
            for seconds, mean in listener.fired:
                events[round(seconds * self._rate)] += [keyword, int(mean)]
        room = 2 * len(self.keywords)
        return [[*row, len(x) // 2, *x, *[0] * (room - len(x))] for row, x in zip(rows, events, strict=True)]


class Locator:
    def __init__(
        self,
        chain: Chain,
        detector: Subgraph,
        outputs: Sequence[TensorInfo],
        packed: Packed,
        converter: Converter,
        size: tuple[int, int],
    ) -> None:
        assert chain.boxes
        if chain.labels is None or isinstance(chain.labels, list | tuple):
            names = list(map(str, chain.labels or next(iter(packed.values()), ())))
        else:
            names = read_class_names(Path(str(chain.labels)), chain.preprocessing.encoding)
        decoder = decoder_for(chain.boxes, detector, outputs, converter, size, names)
        self.stage, self.positions, self.most = decoder.content, list(range(len(outputs))), chain.boxes.most
        self.labels = names or list(map(str, range(decoder.classes or 0)))

    def results(self, runs: Sequence[Sequence[Array]]) -> list[list[int]]:
        decoder = load(self.stage)
        return [
            [int(count), *(table * (np.arange(self.most) < count)[:, None]).ravel().tolist()]
            for table, count in (decoder.run(*outputs) for outputs in runs)
        ]
