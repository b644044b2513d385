"""Kernels for microcontrollers, which are exported as C."""
