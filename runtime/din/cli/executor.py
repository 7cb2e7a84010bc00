"""`din executor`."""

import gc
import json
import signal
from contextlib import suppress

import torch

from din import machine
from din.cli.process import exit_now, orders
from din.cli.seats import Order
from din.errors import DinError
from din.execution import hardware
from din.execution.executor import Executor, ExecutorOptions
from din.execution.kernels import compile_kernels
from din.execution.linear import choose_arithmetic
from din.execution.model import Model, open_model
from din.spec.choices import Device, DType


def run_executor(options: ExecutorOptions, model: Model | None = None) -> None:
    gc.freeze()  # a full collection over the imported modules would stall a step for a tenth of a second
    executor = Executor(options, model)
    # The first SIGTERM lets its requests finish or move; a second does not wait.
    signal.signal(signal.SIGTERM, lambda *_: executor.drain() or exit_now(0))
    executor.run()
    exit_now(0)


def stand_by(name: str, revision: str | None, dtype: DType, device: Device) -> None:
    """Does all that can be done without knowing its layers, and waits for `din serve` to name them."""
    gpus = hardware.gpu_memory(device)
    print(json.dumps(gpus), flush=True)
    model = None
    with suppress(DinError):  # the scheduler reports a bad model
        model = open_model(name, revision, dtype)
        if not gpus:
            compile_kernels(choose_arithmetic(model.profile.dtype, torch.device("cpu")))
    order = Order.model_validate_json(orders.get())
    if order.processors:
        machine.pin_to(order.processors)
    if order.gpu is not None:
        torch.cuda.set_device(order.gpu)
    options = ExecutorOptions(
        name, order.layers, order.scheduler, order.revision, dtype, device, order.memory, order.threads,
        node_id=order.node_id,
    )  # fmt: skip
    run_executor(options, model if model and model.profile.revision == order.revision else None)
