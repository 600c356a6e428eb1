"""Training, self-play, best responses, live play and the `ers` command."""

import lazy_loader

# __init__.pyi lists the public names. Each is imported on first use, to keep `ers --help` fast.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
