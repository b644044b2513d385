"""TFLM's signal library, and Fourier transforms."""
