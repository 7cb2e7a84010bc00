"""Decides which network a command means."""

import os
from pathlib import Path

from din.cli.reach.connection import Connection, NoAnswer, Refused, own_key
from din.cli.reach.target import LOCAL_URL, Target
from din.errors import DinError


def reach(target: Target) -> Connection:
    """With nothing named it is the local network, or if none answers, the cluster's only one."""
    if target.is_in_cluster:
        return _in_cluster(target)
    if target.url is not None:
        return Connection(target.url, own_key())
    local = Connection(LOCAL_URL, own_key())
    try:
        local.get("/health")
    except NoAnswer as silence:
        advice = f"{silence}. Start `din serve`, or give --url"
        if not (os.environ.get("KUBECONFIG") or Path("~/.kube/config").expanduser().exists()):
            raise DinError(advice) from None
        try:
            return _in_cluster(target)
        except DinError as error:
            raise DinError(f"{advice}. As for a cluster: {error}") from None
    except Refused:  # it is there, though it cannot serve
        pass
    return local


def _in_cluster(target: Target) -> Connection:
    from din.cli.reach.cluster import ClusterConnection  # with the operator's names, and so the whole spec

    return ClusterConnection(target)
