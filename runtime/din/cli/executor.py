"""`din executor`."""

import gc
import multiprocessing
import os
import signal
import socket
import threading
from contextlib import suppress
from dataclasses import replace
from multiprocessing.process import BaseProcess

import torch

from din import machine
from din.cli.forker import ASK_NVML
from din.cli.process import exit_now, fail, orders
from din.cli.seats import ORDER_TAKEN, STANDING_BY, SURVEY, Order, Survey
from din.errors import DinError
from din.execution import hardware
from din.execution.executor import Executor
from din.execution.follower import Follower
from din.execution.kernels import compile_kernels
from din.execution.linear import choose_arithmetic
from din.execution.model import Model, open_model
from din.execution.options import ExecutorOptions
from din.execution.speed import measure_machine
from din.planner.ranks import Rank
from din.spec.choices import Device, DType, Quantization
from din.transport.channels import LOOPBACK, bind, join_address, split_address


def run_ranks(options: ExecutorOptions, ranks: list[Rank], rendezvous: str | None) -> None:
    """This process is the first of these ranks. The others are forked, before it has a thread or a GPU."""
    listener = None
    if ranks[0].of > 1 and ranks[0].number == 0:
        host, port = split_address(rendezvous) if rendezvous else (LOOPBACK, 0)
        listener = bind(host, port)
        rendezvous = join_address(host, listener.getsockname()[1])
    options = replace(options, rendezvous=rendezvous or "")
    if ranks[1:]:
        os.environ[ASK_NVML] = "1"
        on_cpu = hardware.choose_device(options.device).type == "cpu"
        options = replace(
            options,
            threads=options.threads or max(1, machine.core_quota() // len(ranks)),
            memory=options.memory or (machine.usable_memory() // len(ranks) if on_cpu else None),
        )
    gc.freeze()  # or a collection would copy every page that the forks share
    forks = [
        multiprocessing.get_context("fork").Process(
            target=_run_fork,
            args=(replace(options, rank=rank, gpu=gpu, port=0, probe_port=None), listener),
            name=f"rank {rank.number}",
        )
        for gpu, rank in enumerate(ranks[1:], 1)
    ]
    for fork in forks:
        fork.start()
    for fork in forks:
        threading.Thread(target=_share_fate, args=(fork,), daemon=True).start()
    _run_rank(replace(options, rank=ranks[0]), None, listener)


def stand_by(
    name: str, revision: str | None, dtype: DType, quantization: Quantization, device: Device
) -> None:
    """Does all that can be done without knowing its layers, and waits for its supervisor to name them."""
    gpus = hardware.find_gpus(device)
    print(gpus.model_dump_json() if gpus else "null", flush=True)
    model = None
    with suppress(DinError):  # the scheduler reports a bad model
        model = open_model(name, revision, dtype, quantization)
        if not gpus:
            compile_kernels(choose_arithmetic(model.profile.dtype, torch.device("cpu"), quantization))
    print(STANDING_BY, flush=True)
    while (line := orders.get().decode().strip()).startswith(SURVEY):
        revision = line.removeprefix(SURVEY) or None
        if not model or model.profile.revision != revision:
            model = open_model(name, revision, dtype, quantization)
        survey = Survey(machine=measure_machine(device), fingerprint=model.profile.fingerprint)
        print(SURVEY + survey.model_dump_json(by_alias=True), STANDING_BY, sep="\n", flush=True)
    order, listener = Order.model_validate_json(line), None
    print(ORDER_TAKEN, flush=True)
    if order.processors:
        machine.pin_to(list(order.processors))
    if order.rank.of > 1 and order.rank.number == 0:
        listener = bind(*split_address(order.rendezvous))
    options = ExecutorOptions(
        name, order.layers, order.scheduler, order.revision, dtype, quantization, order.device, order.memory,
        order.threads, order.host, order.port, node_id=order.node_id, gpu=order.gpu, rank=order.rank,
        rendezvous=order.rendezvous, role=order.role, site=order.site,
    )  # fmt: skip
    _run_rank(options, model if model and model.profile.revision == order.revision else None, listener)


def _run_rank(options: ExecutorOptions, model: Model | None, listener: socket.socket | None) -> None:
    gc.freeze()  # a full collection over the imported modules would stall a step for a tenth of a second
    worker = Follower(options, model) if options.rank.number else Executor(options, model, listener)

    def drain(*_: object) -> None:
        """The first SIGTERM lets its requests finish or move; a second does not wait."""
        signal.signal(signal.SIGTERM, lambda *_: exit_now(0))
        if not worker.drain():
            exit_now(0)

    signal.signal(signal.SIGTERM, drain)
    worker.bereft.add_done_callback(lambda loss: fail(loss.result()))
    worker.run()
    exit_now(0)


def _run_fork(options: ExecutorOptions, listener: socket.socket | None) -> None:
    if listener:
        listener.close()
    threading.Thread(target=_share_fate, args=(multiprocessing.parent_process(),), daemon=True).start()
    try:
        _run_rank(options, None, None)
    except DinError as error:
        fail(str(error))


def _share_fate(relative: BaseProcess) -> None:
    """Before they have met, ranks have no other way of knowing that one has gone."""
    relative.join()
    exit_now(0 if relative is multiprocessing.parent_process() or relative.exitcode == 0 else 1)
