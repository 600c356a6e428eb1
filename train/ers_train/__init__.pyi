from .api import Run, train

__all__ = ["Run", "train"]
