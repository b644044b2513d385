"""Post-training quantization: from a float model and some samples to an integer model."""
