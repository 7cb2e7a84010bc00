"""The options by which a command names a network. `din --help` imports this, so it is light."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from din.errors import DinError

LOCAL_URL = "http://localhost:8000"

Name = Annotated[str | None, Argument(help="An InferenceNetwork, reached through kubectl.")]
Url = Annotated[
    str | None, Option(help=f"A scheduler; by default {LOCAL_URL}. Its key is read from DIN_API_KEY.")
]
Namespace = Annotated[str | None, Option("--namespace", "-n", help="By default the context's.")]
KubeContext = Annotated[str | None, Option("--context", help="By default the kubeconfig's current one.")]
Kubeconfig = Annotated[Path | None, Option(help="By default kubectl's.")]


@dataclass(frozen=True)
class Target:
    name: str | None = None
    url: str | None = None
    namespace: str | None = None
    context: str | None = None
    kubeconfig: Path | None = None

    def __post_init__(self) -> None:
        if self.url is not None and self.is_in_cluster:
            raise DinError("give either --url, or a name, --namespace, --context and --kubeconfig")
        if self.name and "://" in self.name:
            raise DinError("a URL goes after --url")

    @property
    def is_in_cluster(self) -> bool:
        return any((self.name, self.namespace, self.context, self.kubeconfig))
