"""Loading of checkpoints that name this package's classes by an earlier module path.

A checkpoint pickles the whole network, so it stores the module path and attribute names of each layer.
"""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module

# The path in checkpoints of release 0.1.0, and the module of this package that now defines its classes.
STORED_MODULE_PATHS = {
    "edge.tools.learning.blocks": ".blocks",
    "edge.tools.learning.losses": ".losses",
    "edge.tools.learning.networks": ".networks",
}


@contextmanager
def resolve_stored_module_paths() -> Iterator[None]:
    """Let pickle resolve STORED_MODULE_PATHS inside the context.

    The paths are aliased in `sys.modules`, because Ultralytics calls `torch.load` itself and accepts no unpickler.
    """
    sys.modules.update({path: import_module(module, __package__) for path, module in STORED_MODULE_PATHS.items()})
    try:
        yield
    finally:
        for path in STORED_MODULE_PATHS:
            del sys.modules[path]
