"""A rank after the first. It computes its share of whatever rank 0 computes."""

from din.errors import DinError
from din.execution.batch import BadInput
from din.execution.failures import log_failure
from din.execution.kernels.base import Arithmetic
from din.execution.ranks.team import Following
from din.execution.worker import Worker
from din.spec.layers import LayerRange
from din.transport.din_pb2 import AdapterPiece, Greeting, Order
from din.transport.steps import Parcel


class Follower(Worker):
    _team: Following | None = None
    _spoiled: str | None = None  # the arriving adapter, once a piece of it could not be held

    def drain(self) -> bool:
        if self._team and self.is_serving():
            self._team.ask_to_drain()
        return self.is_serving()

    def stop(self) -> None:
        if self._team:
            self._team.hang_up()

    def _meet(self, own: Greeting, arithmetic: Arithmetic) -> Following:
        self._team = Following(self._options.rendezvous, own, arithmetic, self.give_up)
        return self._team

    def _work(self) -> None:
        assert self._team is not None
        self._hold(self.layers)
        for order, payload in self._team.orders(self.width):
            try:
                self._obey(order, payload)
            except BadInput:
                continue  # rank 0 refuses it too, and says so
            except DinError:
                raise
            except Exception as error:
                log_failure("an order", error)
                raise self.cannot_go_on(error) from None

    def _obey(self, order: Order, payload: memoryview) -> None:
        assert self._runner is not None
        match order.WhichOneof("kind"):
            case "step":
                self._runner.assist(Parcel(order.step, payload))
            case "forward":
                self._runner.forward(order.forward.data, order.forward.layer_id)
            case "adapter_list":
                self._runner.adapters.change(order)
                if self._spoiled not in order.adapter_list.versions:
                    self._spoiled = None
            case "adapter_piece":
                self._take(order.adapter_piece)
            case "hold":
                self._hold(LayerRange(order.hold.start, order.hold.end))

    def _take(self, piece: AdapterPiece) -> None:
        """An adapter that does not fit must not end the stage. Rank 0 hears of it, and has all drop it."""
        assert self._runner is not None and self._team is not None
        if piece.version != self._spoiled:
            try:
                self._runner.adapters.add(piece)
            except Exception as error:
                log_failure("holding an adapter", error)
                self._spoiled = piece.version
        if piece.ends:
            self._team.anyone(piece.version == self._spoiled)

    def _hold(self, layers: LayerRange) -> None:
        self._runner = self._load(layers, lambda *_: None)
