"""The API server as a user's kubeconfig reaches it, for the commands that look at a cluster."""

import asyncio
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

import yaml
from kubernetes.aio.client import ApiClient, Configuration
from kubernetes.aio.config import ConfigException, load_incluster_config, load_kube_config

from din.errors import DinError
from din_operator.api import Api

NAMESPACE_FILE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")


@asynccontextmanager
async def connect(
    file: Path | None = None, context: str | None = None, seconds: float = 120
) -> AsyncIterator[tuple[Api, str]]:
    """With the context's namespace."""
    configuration = Configuration()
    try:
        async with asyncio.timeout(seconds):  # a credential plugin may wait for its user
            namespace = await _load(configuration, file, context)
    except TimeoutError:
        raise DinError(f"the kubeconfig gave no credentials in {seconds:g} s; log in with kubectl") from None
    except (ConfigException, OSError, yaml.YAMLError) as error:
        raise DinError(f"kubectl has no current cluster: {error}") from None
    async with ApiClient(configuration) as client:
        yield Api(client), namespace


async def _load(configuration: Configuration, file: Path | None, context: str | None) -> str:
    """Like kubectl, in a pod that has no kubeconfig it uses the pod's account."""
    is_named = file or context or os.environ.get("KUBECONFIG")
    if "KUBERNETES_SERVICE_HOST" in os.environ and not (is_named or (Path.home() / ".kube/config").exists()):
        load_incluster_config(configuration)
        return NAMESPACE_FILE.read_text().strip()
    loader = await load_kube_config(file and str(file), context, configuration, persist_config=False)
    return str(loader.current_context["context"].get("namespace", "default"))
