"""Optimizers and schedules of their learning rates, with PyTorch's names, defaults and arithmetic."""

from ferrule.optim import lr_scheduler
from ferrule.optim._optimizers import SGD, Adagrad, Adam, AdamW, Optimizer

__all__ = ["SGD", "Adagrad", "Adam", "AdamW", "Optimizer", "lr_scheduler"]
