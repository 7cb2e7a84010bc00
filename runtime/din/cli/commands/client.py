"""The options of the commands that call a running network."""

from contextlib import closing
from typing import Annotated

from typer import Option

from din.cli.reach.target import Kubeconfig, KubeContext, Name, Namespace, Target, Url


def status(
    name: Name = None,
    url: Url = None,
    namespace: Namespace = None,
    context: KubeContext = None,
    kubeconfig: Kubeconfig = None,
    watch: Annotated[bool, Option("--watch", "-w", help="Go on showing it, until Ctrl-C.")] = False,
    json: Annotated[bool, Option("--json", help="Print JSON; with --watch, a line each time.")] = False,
) -> None:
    """Show a network's stages, links, queue and recoveries. It exits with 1 if the network cannot serve."""
    from din.cli.reach.finding import reach
    from din.cli.status import show_status, watch_status

    with closing(reach(Target(name, url, namespace, context, kubeconfig))) as connection:
        (watch_status if watch else show_status)(connection, json)


def chat(
    name: Name = None,
    url: Url = None,
    namespace: Namespace = None,
    context: KubeContext = None,
    kubeconfig: Kubeconfig = None,
    model: Annotated[str | None, Option(help="Such as an adapter; by default the first listed.")] = None,
    system: Annotated[str | None, Option(help="A system message to begin with.")] = None,
    max_tokens: Annotated[int | None, Option(min=1, help="Of each answer.")] = None,
    temperature: Annotated[float | None, Option(min=0, max=2, help="By default the model's.")] = None,
) -> None:
    """Talk to a network's model. Piped input is one message, and only the answer is printed."""
    from din.cli.chat import Conversation
    from din.cli.reach.finding import reach

    with closing(reach(Target(name, url, namespace, context, kubeconfig))) as connection:
        Conversation(connection, model, system, max_tokens=max_tokens, temperature=temperature).run()
