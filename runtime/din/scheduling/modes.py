"""The modes that every network has. Each plugs itself into the network, which knows none of them."""

from din.scheduling.adapters.library import Library, Read
from din.scheduling.adapters.supply import Supply
from din.scheduling.copying.traffic import Traffic
from din.scheduling.network import Network
from din.scheduling.sites.cuts import wait_out_cuts
from din.scheduling.sites.link_watch import LinkWatch
from din.scheduling.sites.privacy import keep_ends_private
from din.scheduling.tuning.tuner import Tuner
from din.state.opening import State


class Modes:
    def __init__(self, network: Network, state: State, read_adapter: Read) -> None:
        self.network = network
        keep_ends_private(network)
        self.cuts = wait_out_cuts(network)
        self.traffic = Traffic(network, state)
        self.adapters = Library(network.profile.adapter_room, read_adapter)
        Supply(network, self.adapters)
        self.link_watch = LinkWatch(network)
        self.tuner = Tuner(network.profile, network.engine, network.links, network.send_errand)
