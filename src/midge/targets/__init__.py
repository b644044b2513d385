"""The machines that code is made for: each an instruction set, a back end and its kernel families."""

from midge.targets.devices import DEVICES, device_target
from midge.targets.host import HOST_TARGETS, host_target, supported_isas

__all__ = ["DEVICES", "HOST_TARGETS", "device_target", "host_target", "supported_isas"]
