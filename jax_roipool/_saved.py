"""Pickles name a function or class by its module, so that name must outlive any move."""

import inspect
import sys
from types import ModuleType

# Where releases up to 0.3 told pickle to look for the first release's names.
_OLD_MODULES = (
    "align",
    "boxes",
    "multi_proposal",
    "native",
    "nms",
    "pool",
    "proposals",
    "score_pool",
)


def pin_modules(package: ModuleType) -> None:
    sys.modules.update({f"{package.__name__}._{name}": package for name in _OLD_MODULES})
    for member in (getattr(package, name) for name in package.__all__):
        if inspect.isfunction(member) or inspect.isclass(member):
            member.__module__ = package.__name__
