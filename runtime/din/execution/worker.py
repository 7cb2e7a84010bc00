"""What an executor and the further ranks of its stage have in common: a device, a port and their layers."""

import socket
from abc import ABC, abstractmethod
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress

from din import machine
from din.errors import DinError
from din.execution import hardware
from din.execution.checkpoint import Progress
from din.execution.failures import summary
from din.execution.kernels import compile_kernels
from din.execution.kernels.base import Arithmetic
from din.execution.linear import choose_arithmetic
from din.execution.model import Model, open_model
from din.execution.options import ExecutorOptions
from din.execution.ranks import all_reduce
from din.execution.ranks.team import Team
from din.execution.runner import Runner
from din.execution.stage import Stage
from din.spec.layers import LayerRange
from din.transport.channels import SERVICE_NAME, join_address, listen, new_server
from din.transport.din_pb2 import Greeting, Layers, Peer
from din.transport.health import HealthService
from din.transport.whereabouts import published

# Each stream from an earlier stage holds a thread. They are started only as needed.
SERVER_THREADS = 1024


class Worker(ABC):
    def __init__(self, options: ExecutorOptions, model: Model | None) -> None:
        """`model` is what `options` names, for a caller that has it open already."""
        self.layers = options.layers
        self.host = options.own_host()
        self.device = hardware.choose_device(options.device, options.gpu)
        # Says why it cannot go on. The computing thread may be loading, or waiting for a lost rank.
        self.bereft: Future[str] = Future()
        self._options = options
        self._model = model
        self._runner: Runner | None = None
        self.width = 0  # the model's hidden size, once that is open
        self._server = new_server(SERVER_THREADS)
        health = HealthService({"": self.is_alive, SERVICE_NAME: self.is_serving})
        health.add_to(self._server)
        self._servers = [self._server]
        if options.probe_port:
            self._servers.append(health.for_probes(options.host, options.probe_port))
        self.address = published(join_address(self.host, listen(self._server, options.host, options.port)))
        self.node_id = options.node_id or f"{socket.gethostname()}/{self.address}"

    def run(self) -> None:
        """Loads the layers, and then computes until it is stopped or drained."""
        for server in self._servers:
            server.start()
        try:
            self._prepare()
            self._work()
        finally:
            for server in self._servers:
                server.stop(grace=None)

    def is_alive(self) -> bool:
        return True

    def is_serving(self) -> bool:
        return self._runner is not None

    @abstractmethod
    def drain(self) -> bool:
        """Stops once its requests have ended or moved. False if there is nothing to wait for."""

    @abstractmethod
    def stop(self) -> None: ...

    @abstractmethod
    def _meet(self, own: Greeting, arithmetic: Arithmetic) -> Team: ...

    @abstractmethod
    def _work(self) -> None: ...

    def _prepare(self) -> None:
        options = self._options
        hardware.use(self.device, options.threads)
        model = self._model or open_model(
            options.model, options.revision, options.dtype, options.quantization
        )
        self.width = model.profile.hidden_size
        arithmetic, add_up = (
            choose_arithmetic(model.profile.dtype, self.device, model.profile.quantization),
            None,
        )
        self._memory = hardware.memory_to_use(self.device, options.memory)
        # A lack of memory is said now, by the rank that has it, and without waiting for the others.
        hardware.cache_pages(model.profile.for_ranks(options.rank.of), options.layers, self._memory)
        if options.rank.of > 1:
            compile_kernels(arithmetic)
            team = self._meet(self._greeting(model), arithmetic)
            self._memory, add_up = team.memory, team.add_up
        self._stage = Stage(model, arithmetic, options.rank, add_up)

    def _greeting(self, model: Model) -> Greeting:
        return Greeting(
            peer=Peer(node_id=self.node_id, address=self.address),
            rank=self._options.rank.number,
            ranks=self._options.rank.of,
            fingerprint=model.profile.fingerprint,
            layers=Layers(start=self.layers.start, end=self.layers.end),
            device=self.device.type,
            memory=self._memory,
            memory_domain=all_reduce.memory_domain(),
        )

    def _load(self, layers: LayerRange, progress: Progress) -> Runner:
        pages = hardware.cache_pages(self._stage.profile, layers, self._memory)
        self.layers, self._runner = layers, None  # frees the old cache before more weights come in
        self._stage.hold(layers, progress)
        progress("compiling", 0, 0)
        runner = Runner(self._stage, pages)
        runner.warm_up()
        machine.return_freed_memory()
        return runner

    def cannot_go_on(self, error: Exception) -> DinError:
        return DinError(f"layers {self.layers} cannot go on after {summary(error)}")

    def give_up(self, reason: str) -> None:
        with suppress(InvalidStateError):
            self.bereft.set_result(reason)
        self.stop()
