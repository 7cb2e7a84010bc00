"""The options of `din doctor`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from din.cli.process import exit_now, prepare_imports
from din.cli.reach.target import Kubeconfig, KubeContext, Name, Namespace, Target
from din.errors import DinError


def doctor(
    name: Name = None,
    cluster: Annotated[bool, Option("--cluster", help="Check kubectl's cluster and its networks.")] = False,
    file: Annotated[
        Path | None, Option("--file", "-f", help="A manifest that is to run here, or with --cluster there.")
    ] = None,
    model: Annotated[str | None, Option(help="A Hub id or a folder that is to be served here.")] = None,
    url: Annotated[
        str | None, Option(help="A running network. Its admin key is read from DIN_API_KEY.")
    ] = None,
    join: Annotated[
        str | None,
        Option(metavar="HOST:PORT", help="A network to be joined. Its token is read from DIN_TOKEN."),
    ] = None,
    port: Annotated[int, Option(min=0, max=65535, help="The HTTP port that `din serve` is to use.")] = 8000,
    namespace: Namespace = None,
    context: KubeContext = None,
    kubeconfig: Kubeconfig = None,
    timeout: Annotated[float, Option(min=0.1, max=3600, help="Seconds to wait for each answer.")] = 30,
    json: Annotated[bool, Option("--json", help="Print the findings as JSON.")] = False,
) -> None:
    """Check this machine, a running network or a cluster. It says what to do, and changes nothing."""
    target = Target(name and name.removeprefix("din/"), url, namespace, context, kubeconfig)
    cluster |= target.is_in_cluster
    if target.name and "/" in target.name:
        raise DinError(f"{name} is not a network's name; a model goes after --model")
    if url is not None and (cluster or file or model or join):
        raise DinError("--url goes alone: it checks a network that runs")
    if cluster and (model or join):
        raise DinError("--model and --join are for this machine; for a cluster, give a manifest with -f")
    if file and (name or model or join):
        raise DinError("-f cannot be used with a name, --model or --join")
    prepare_imports()
    from din.cli.doctor.report import report
    from din.cli.doctor.visits import visit_cluster, visit_machine, visit_network

    if cluster:
        findings = visit_cluster(target, file, timeout)
    elif url is not None:
        findings = visit_network(target, timeout)
    else:
        findings = visit_machine(model, file, join, port, timeout)
    exit_now(report(findings, json))
