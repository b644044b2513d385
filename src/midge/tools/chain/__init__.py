"""Exports the whole job around a model: from a microphone or a camera to its input, and on to decisions."""

from midge.tools.chain.options import Chain, ChainCost

__all__ = ["Chain", "ChainCost"]
