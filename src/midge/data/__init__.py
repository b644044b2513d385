"""Reads users' images, recordings and arrays as a model's inputs."""

from midge.data.dataset import Batch, Dataset, DataSource, open_data
from midge.data.preprocessing import Preprocessing
from midge.data.text import read_class_names

__all__ = ["Batch", "DataSource", "Dataset", "Preprocessing", "open_data", "read_class_names"]
