"""Tells running schedulers their adapters and whose turn it is at the storage, and judges their answer."""

from din.spec.adapters import AdapterOrders
from din.spec.model import ModelSpec
from din.spec.resources import NetworkSpec
from din.spec.status import NetworkStatus
from din.transport.description import Description
from din_operator import names
from din_operator.kinds import secret_value
from din_operator.manifests.adapters import STORAGE_FOLDER
from din_operator.manifests.child import own_secret
from din_operator.own_secrets import OwnSecret
from din_operator.plan.changes import Writes, restored
from din_operator.plan.conditions import Reason, Verdict
from din_operator.plan.observed import ObservedNetwork
from din_operator.plan.schedulers import serving_release


def plan_orders(seen: ObservedNetwork, status: NetworkStatus) -> Writes:
    """A file for each release, in a Secret, since the operator already gets those to pods at once."""
    network, spec = seen.network, seen.network.spec
    if OwnSecret.ORDERS.is_taken(network.metadata.name, seen.family.secrets):
        return Writes()
    stored = OwnSecret.ORDERS.stored(network.metadata.name, seen.family.secrets)
    models = {each.spec_digest: each.source for each in status.open_models}
    files = {}
    for release, model in (models | {names.release_of(spec): spec.model}).items():
        # The spec's adapters are for the spec's model. One that is on its way out keeps what it had.
        kept = AdapterOrders.model_validate_json(secret_value(stored or {}, release) or b"{}").adapters
        orders = AdapterOrders(
            adapters=spec.adapters if model == spec.model else kept,
            within=_volumes(spec, model),
            has_storage=release == serving_release(seen, status),
        )
        files[release] = orders.model_dump_json(by_alias=True, exclude_none=True).encode()
    return restored(own_secret(network, OwnSecret.ORDERS, files), stored)


def _volumes(spec: NetworkSpec, model: ModelSpec) -> list[str]:
    return [*([model.source] if model.volume else []), *([STORAGE_FOLDER] if spec.storage else [])]


def unready_adapters(spec: NetworkSpec, description: Description) -> Verdict | None:
    if description.storage_error:
        return Verdict(Reason.STORAGE_UNAVAILABLE, description.storage_error)
    wanted = {each.name: each.source for each in spec.adapters}
    told = {each.name: each.source for each in description.adapters if each.origin == "spec"}
    if told != wanted:
        return Verdict(Reason.LOADING, "the change of spec.adapters is on its way to the scheduler")
    if failed := next((each for each in description.adapters if each.error), None):
        former = " (its former version serves)" if failed.version else ""
        return Verdict(Reason.ADAPTER_UNAVAILABLE, f"the adapter {failed.name}{former}: {failed.error}")
    loading = [each.name for each in description.adapters if each.state == "loading"]
    return Verdict(Reason.LOADING, f"loading the adapters {', '.join(loading)}") if loading else None
