"""What kernels of every family share: loops, windows, and the analyses of a layer."""
