"""Kernels for desktop CPUs, which are compiled through LLVM."""
