"""Policies for Egyptian Rat Screw, environments with opponent policies, and evaluation."""

import lazy_loader

# __init__.pyi lists the public names. Each is imported on first use, to reduce start-up time.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
