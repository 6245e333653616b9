"""Layers that train. A model is traced into a graph, and runs as a program."""

from primlib.nn.idx import read_idx, read_idx_pair
from primlib.nn.layers import (
    GELU,
    LRN,
    Activation,
    AvgPool,
    BatchNorm,
    Conv,
    Dropout,
    Flatten,
    Linear,
    MaxPool,
    ReLU,
    Reshape,
    Residual,
    Sequential,
    Sigmoid,
    Softmax,
    Tanh,
)  # fmt: skip
from primlib.nn.losses import CrossEntropy, Loss, SquaredError
from primlib.nn.network import Network
from primlib.nn.optimizers import SGD, Adam
from primlib.nn.recurrent import GRU, LSTM
from primlib.nn.scope import Layer, Scope
from primlib.nn.table import Table
from primlib.nn.trainer import Trainer

__all__ = [
    "GELU", "GRU", "LRN", "LSTM", "SGD", "Activation", "Adam", "AvgPool", "BatchNorm", "Conv", "CrossEntropy",
    "Dropout", "Flatten", "Layer", "Linear", "Loss", "MaxPool", "Network", "ReLU", "Reshape", "Residual", "Scope",
    "Sequential", "Sigmoid", "Softmax", "SquaredError", "Table", "Tanh", "Trainer", "read_idx", "read_idx_pair",
]  # fmt: skip
