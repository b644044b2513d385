"""Audio features, as small models of midge's own ops. So the desktop and the device share one definition."""

from midge.features.front_end import fitted, front_end, waveform
from midge.features.settings import Features

__all__ = ["Features", "fitted", "front_end", "waveform"]
