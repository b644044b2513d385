"""Times `run_batch` on one thread: beside one sample at a time, and beside XNNPACK on the whole batch."""

import argparse
from pathlib import Path

import numpy as np
from ai_edge_litert.interpreter import Interpreter as LiteRT

import midge
from benchmarks.timing import least_microseconds, random_input
from midge.engines.jit import host_cpu
from tests.support.needs import headline

_WARM_UP = 2**14  # samples, by which midge has compiled for several at once


def measure(path, count, rounds):
    joined, singly = midge.load(path), midge.load(path)
    singly.timeout = 60  # which is for each sample, so it takes them one at a time
    (info,) = joined.inputs
    batch = random_input((count, *info.shape[1:]), info.dtype)
    for _ in range(-(-_WARM_UP // count)):
        results = joined.run_batch(batch, threads=1)
    np.testing.assert_array_equal(results, singly.run_batch(batch, threads=1))

    peer = LiteRT(model_path=str(path), num_threads=1)
    source, result = peer.get_input_details()[0]["index"], peer.get_output_details()[0]["index"]
    peer.resize_tensor_input(source, batch.shape)
    peer.allocate_tensors()

    def with_xnnpack():
        peer.set_tensor(source, batch)
        peer.invoke()
        return peer.get_tensor(result)

    calls = {
        name: lambda model=model: model.run_batch(batch, threads=1)
        for name, model in (("joined", joined), ("singly", singly))
    }
    times = least_microseconds(calls | {"xnnpack": with_xnnpack}, rounds)
    ours = times["joined"]
    print(
        f"{path.stem[:39]:<40}{ours / count:9.2f}{times['singly'] / ours:9.2f}{times['xnnpack'] / ours:10.2f}"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", type=Path, help="default: ad01_int8")
    parser.add_argument("--samples", type=int, default=1000)
    parser.add_argument("--rounds", type=int, default=100)
    arguments = parser.parse_args()
    print(f"{host_cpu()}; least microseconds a sample, and midge's speed as a ratio")
    print(f"{'model':<40}{'midge':>9}{'/singly':>9}{'/XNNPACK':>10}")
    for path in arguments.models or [headline("ad01_int8")]:
        measure(path, arguments.samples, arguments.rounds)


if __name__ == "__main__":
    main()
