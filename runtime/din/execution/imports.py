"""Imports transformers' base classes without torch's compiler and sharded tensors, which DIN never uses.

They are a third of a process's start, and so of the pause while a pod is replaced.
"""

import importlib
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from types import SimpleNamespace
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


@contextmanager
def _without_compiler_and_sharding() -> Iterator[None]:
    """Whatever asks for either afterwards gets the real one."""

    def unchanged(function: Any = None, *_: Any, **__: Any) -> Any:
        return function or unchanged

    compiler = SimpleNamespace(allow_in_graph=unchanged, assume_constant_result=unchanged, disable=unchanged)
    stand_ins: dict[str, Any] = {
        COMPILER: compiler,
        f"{COMPILER}._trace_wrapped_higher_order_op": SimpleNamespace(TransformGetItemToIndex=None),
        # It works only under the compiler, and imports sympy.
        "torch.nn.attention.flex_attention": SimpleNamespace(
            BlockMask=torch.Tensor, **dict.fromkeys(FLEX_NAMES)
        ),
    }
    stand_ins = {name: module for name, module in stand_ins.items() if name not in sys.modules}
    is_available = torch.distributed.is_available
    sys.modules.update(stand_ins)
    vars(torch)["_dynamo"], torch.distributed.is_available = compiler, lambda: False
    try:
        yield
    finally:
        torch.distributed.is_available = is_available
        del vars(torch)["_dynamo"]
        for name in stand_ins:
            del sys.modules[name]
