"""A rank after the first. It computes its share of whatever rank 0 computes."""

from din.errors import DinError
from din.execution.batch import BadInput
from din.execution.failures import log_failure
from din.execution.kernels.base import Arithmetic
from din.execution.ranks.team import Following
from din.execution.worker import Worker
from din.spec.layers import LayerRange
from din.transport.din_pb2 import Greeting, Order
from din.transport.steps import Parcel


class Follower(Worker):
    _team: Following | None = None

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
                raise self._cannot_go_on(error) from None

    def _obey(self, order: Order, payload: memoryview) -> None:
        assert self._runner is not None
        match order.WhichOneof("kind"):
            case "step":
                self._runner.assist(Parcel(order.step, payload))
            case "forward":
                self._runner.forward(order.forward.data, order.forward.layer_id)
            case "adapter_list" | "adapter_piece":
                self._runner.adapters.change(order)
            case "hold":
                self._hold(LayerRange(order.hold.start, order.hold.end))

    def _hold(self, layers: LayerRange) -> None:
        self._runner = self._load(layers, lambda *_: None)
