"""Imports transformers' base classes without torch's compiler and sharded tensors, which DIN never uses.

They are a third of a process's start, and so of the pause while a pod is replaced.
"""

import importlib
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from types import ModuleType
from typing import Any

import torch

COMPILER = "torch._dynamo"
# Those that mark functions for the compiler as they are imported.
BASE_MODULES = ("modeling_utils", "masking_utils", "integrations.moe")
FLEX_NAMES = ("_DEFAULT_SPARSE_BLOCK_SIZE", "AuxRequest", "create_block_mask", "flex_attention")


def import_transformers() -> None:
    if COMPILER not in sys.modules:
        with _without_compiler_and_sharding():
            for name in BASE_MODULES:
                importlib.import_module(f"transformers.{name}")


class _StandIn(ModuleType):
    """Makes way for the real module when asked for more, as by torchvision, where that is installed."""

    def __init__(self, name: str, make_way: Callable[[], None], **members: Any) -> None:
        super().__init__(name)
        vars(self).update(members, _make_way=make_way)

    def __getattr__(self, member: str) -> Any:
        # `inspect` and `from ... import` look for such names, and only the compiler has modules in it.
        if member.startswith("__") and (self.__name__, member) != (COMPILER, "__path__"):
            raise AttributeError(member)
        self._make_way()
        return getattr(importlib.import_module(self.__name__), member)


@contextmanager
def _without_compiler_and_sharding() -> Iterator[None]:
    """Whatever asks for either afterwards gets the real one."""

    def unchanged(function: Any = None, *_: Any, **__: Any) -> Any:
        return function or unchanged

    stand_ins: dict[str, dict[str, Any]] = {
        COMPILER: dict.fromkeys(("allow_in_graph", "assume_constant_result", "disable"), unchanged),
        f"{COMPILER}._trace_wrapped_higher_order_op": {"TransformGetItemToIndex": None},
        # It works only under the compiler, and imports sympy.
        "torch.nn.attention.flex_attention": {"BlockMask": torch.Tensor, **dict.fromkeys(FLEX_NAMES)},
    }
    with ExitStack() as undo:
        for name in stand_ins.keys() - sys.modules.keys():
            sys.modules[name] = _StandIn(name, undo.close, **stand_ins[name])
            undo.callback(sys.modules.pop, name)
        undo.callback(vars(torch).pop, "_dynamo")
        undo.callback(setattr, torch.distributed, "is_available", torch.distributed.is_available)
        vars(torch)["_dynamo"], torch.distributed.is_available = sys.modules[COMPILER], lambda: False
        yield
