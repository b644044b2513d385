"""Makes the .tflite file of an integer network, with its source's names and with what its samples need."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from midge.api import TensorInfo
from midge.data import Preprocessing
from midge.data.packed import as_metadata, with_packed
from midge.fixedpoint.scales import Arithmetic
from midge.formats.tflite import write_bytes
from midge.formats.tflite.metadata import MODEL_METADATA, Normalization
from midge.formats.tflite.metadata_writer import pack_metadata
from midge.graph import Graph, Signature, Tensor
from midge.quantizer.assembly import has_packed_weights
from midge.quantizer.network import Network
from midge.rewrite import repair
from midge.tools.quantizing.source import Source

_WHITE = 255


@dataclass(frozen=True)
class Packer:
    source: Source
    arithmetic: Arithmetic
    preprocessing: Preprocessing
    has_pixels: bool
    parts: Mapping[Tensor, Sequence[Tensor]]  # of the source's outputs that were split
    labels: Mapping[int, Sequence[str]]  # by the position of the source's output

    @property
    def origins(self) -> list[int]:
        """For each output of the result, the position of the source's that it comes from."""
        outputs = self.source.network.outputs
        return [at for at, output in enumerate(outputs) for _ in self.parts.get(output, [output])]

    def content(self, network: Network) -> bytes:
        graph = network.graph()
        graph.description = "Quantized by midge"
        self._sign(graph)
        graph = repair(graph, self.arithmetic, spares=has_packed_weights).graph
        self._describe(graph)
        return write_bytes(graph)

    def _sign(self, graph: Graph) -> None:
        source, main, origins = self.source, graph.subgraphs[0], self.origins
        if key := next((each.key for each in source.graph.signatures if each.subgraph == 0), None):
            names = [
                source.outputs[origin].name + f"_{at - origins.index(origin)}" * (origins.count(origin) > 1)
                for at, origin in enumerate(origins)
            ]
            inputs = {info.name: tensor for info, tensor in zip(source.inputs, main.inputs, strict=True)}
            graph.signatures = [Signature(key, 0, inputs, dict(zip(names, main.outputs, strict=True)))]

    def _describe(self, graph: Graph) -> None:
        source, origins = self.source, self.origins
        options = with_packed(self.preprocessing, source.inputs[0])
        scalings = {
            at: found for at, info in enumerate(source.inputs) if (found := self._scaling(info, options))
        }
        labels = {
            origins.index(at): tuple(names)
            for at, names in (source.labels | dict(self.labels)).items()
            if origins.count(at) == 1
        }
        is_true = labels == source.labels and all(
            source.inputs[at]._normalization is x for at, x in scalings.items()
        )
        if is_true and not self.parts and MODEL_METADATA in source.graph.metadata:  # it may say much more
            graph.metadata[MODEL_METADATA] = source.graph.metadata[MODEL_METADATA]
            graph.archive = source.graph.archive
        elif scalings or labels:
            pack_metadata(graph, scalings, labels)
        graph.metadata |= as_metadata(options)

    def _scaling(self, info: TensorInfo, options: Preprocessing) -> Normalization | None:
        """The scaling of pixels, in the form that other tools read."""
        is_pixels = self.has_pixels and len(self.source.fed_inputs) == 1 and info in self.source.fed_inputs
        if not is_pixels or options.front_end is not None or isinstance(options.range, str | None):
            return info._normalization
        black, white = options.range
        mean, std = np.broadcast_arrays(options.mean or [0], options.std or [1])
        levels = _WHITE / (white - black)
        return Normalization(tuple(((mean - black) * levels).tolist()), tuple((std * levels).tolist()))
