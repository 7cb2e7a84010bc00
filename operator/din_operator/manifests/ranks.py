"""What a replica's pods need for its ranks to find one another and add up their shares."""

from typing import NamedTuple

from din.spec.choices import Device
from din.spec.quantity import GIB, MIB, memory_quantity
from din.spec.resources import ShardGroup
from din_operator import names
from din_operator.kinds import SERVICE, Body
from din_operator.manifests.child import child
from din_operator.manifests.extra import Extra

# For each rank. CPUs add up through about 1 MiB each; NCCL keeps buffers for every channel and peer.
_SHARED_MEMORY = {Device.CPU: 8 * MIB, Device.CUDA: GIB}


class Part(NamedTuple):
    """One pod of a replica."""

    name: str
    replica: str
    number: int


def ranks_extra(group: ShardGroup, part: Part, device: Device) -> Extra:
    spec = group.spec
    labels = {
        names.REPLICA_LABEL: part.replica,
        names.PART_LABEL: names.part_label(part.number, spec.pods_per_replica),
    }
    if spec.ranks == 1:
        return Extra(labels=labels)
    if spec.pod_ranks > 1:
        labels[names.SEVERAL_RANKS_LABEL] = "true"
    options = [f"--tensor-parallel={spec.ranks}"]
    if spec.pods_per_replica > 1:
        first = part.number * spec.pod_ranks
        host = f"{_hostname(part)}.{_rendezvous_name(group)}.{group.metadata.namespace}.svc"
        options += [
            f"--ranks={first}-{first + spec.pod_ranks - 1}",
            f"--rendezvous={host if first else '$(POD_IP)'}:{names.RENDEZVOUS_PORT}",
        ]
    size = memory_quantity(spec.pod_ranks * _SHARED_MEMORY[device])
    shared = {"name": "shm", "emptyDir": {"medium": "Memory", "sizeLimit": size}}
    return Extra(options=options, volumes={"/dev/shm": shared}, labels=labels)


def rendezvous_host(group: ShardGroup, part: Part) -> Body:
    """For the spec of the pod that the others look up."""
    is_sought = group.spec.pods_per_replica > 1 and part.number == 0
    return {"hostname": _hostname(part), "subdomain": _rendezvous_name(group)} if is_sought else {}


def rendezvous_service(group: ShardGroup) -> Body:
    """Gives each rank 0 a name in DNS, before it is ready and whatever its address becomes."""
    spec = {
        "clusterIP": "None",
        "selector": {names.GROUP_LABEL: group.metadata.name},
        "publishNotReadyAddresses": True,
        "ports": [{"name": "rendezvous", "port": names.RENDEZVOUS_PORT}],
    }
    return child(group, SERVICE, _rendezvous_name(group), spec=spec)


def _rendezvous_name(group: ShardGroup) -> str:
    return names.rendezvous_name(group.spec.network, group.metadata.name)


def _hostname(part: Part) -> str:
    return f"replica-{part.replica}"
