"""The three things that `din doctor` can look at. Each imports only what it needs."""

import asyncio
from contextlib import closing
from functools import partial
from pathlib import Path

from pydantic import ValidationError

from din.cli.reach.connection import KEY_VARIABLE, NoAnswer, Refused
from din.cli.reach.finding import reach
from din.cli.reach.kubectl import Kubectl
from din.cli.reach.target import Target
from din.doctor import machine, running
from din.doctor.findings import Finding, Unknown, examine
from din.doctor.models import Hub, Opened, Unusable
from din.doctor.patience import within
from din.errors import DinError
from din.spec.manifest import load_manifest, load_network, parse_spec
from din.spec.model import ModelSpec
from din.spec.resources import NetworkSpec
from din.spec.snapshot import Snapshot


def visit_machine(
    model: str | None, file: Path | None, join: str | None, port: int, seconds: float
) -> list[Finding]:
    spec = load_network(file).spec if file else parse_spec({"model": {"path": model}}) if model else None
    peer = None
    if join:
        from din.cli.doctor.knocking import knock

        peer, spec = knock(join, model, seconds)
    from din.cli.doctor.this_machine import look_at_machine

    facts = look_at_machine(spec, peer, port, partial(_open, seconds), seconds)
    return list(examine("this machine", facts, machine.CHECKS))


def visit_network(target: Target, seconds: float) -> list[Finding]:
    with closing(reach(target)) as connection:

        def ask() -> Snapshot | Unusable | Unknown:
            try:
                return Snapshot.model_validate(connection.get("/admin/status"))
            except ValidationError:
                return Unknown("this `din` cannot read its status", "Use the `din` of the network's release.")
            except DinError as error:
                if target.is_in_cluster:  # the cluster's checks say whether a scheduler runs
                    return Unknown(str(error), "See the findings above.")
                if isinstance(error, Refused) and error.status in (401, 403):
                    return Unknown(str(error), f"Set {KEY_VARIABLE} to an admin's key.")
                advice = "Check the address, the --host of `din serve`, and any firewall between."
                return Unusable(
                    str(error), advice if isinstance(error, NoAnswer) else "Give the scheduler's own URL."
                )

        facts = running.Running(within(seconds, connection.label, ask))
        return list(examine(f"the scheduler of {connection.label}", facts, running.CHECKS))


def visit_cluster(target: Target, file: Path | None, seconds: float) -> list[Finding]:
    manifest = load_manifest(file) if file else None
    from din.cli.reach.api_server import api_through  # Kubernetes' client takes a second to import
    from din_operator.doctor.gather import Question, diagnose
    from din_operator.doctor.looking import Looker

    kubectl = Kubectl(target, seconds, seconds)

    async def look() -> list[Finding]:
        async with api_through(kubectl) as api:
            question = Question(kubectl.home(), target.namespace, target.name, manifest)
            return await diagnose(Looker(api, seconds), question, partial(_open, seconds))

    findings = asyncio.run(look())
    if target.name:  # only its scheduler knows the links within a site
        try:
            findings += visit_network(target, seconds)
        except DinError as error:
            lack = running.Running(Unknown(str(error), "See that kubectl works."))
            findings += examine(f"the scheduler of {target.name}", lack, running.CHECKS)
    return findings


def _open(seconds: float, model: ModelSpec, spec: NetworkSpec, hub: Hub) -> Opened:
    from din.doctor.opening import open_for_check  # imports torch

    return within(seconds, f"the source of {model.source}", partial(open_for_check, model, spec, hub))
