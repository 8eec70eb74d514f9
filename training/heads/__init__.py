"""The choices of --head: classifiers on fixed features, which train in seconds and are blended into one."""

from training.heads.head import Head, Task
from training.options.choices import HEADS

__all__ = ["HEADS", "Head", "Task"]
