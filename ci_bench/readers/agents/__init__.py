"""One module for each agent. Each lists its `FORMATS`, and is found by lying in this folder."""

import pkgutil
from importlib import import_module

from ci_bench.readers.format import Format


def agent_formats() -> list[Format]:
    modules = (import_module(f"{__name__}.{found.name}") for found in pkgutil.iter_modules(__path__))
    return [format for module in modules for format in module.FORMATS]
