"""The API server as a user's kubeconfig reaches it, for the commands that look at a cluster."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

import yaml
from kubernetes.aio.client import ApiClient, Configuration
from kubernetes.aio.config import ConfigException, load_kube_config

from din.errors import DinError
from din_operator.api import Api


@asynccontextmanager
async def connect(
    file: Path | None = None, context: str | None = None, seconds: float = 120
) -> AsyncIterator[tuple[Api, str]]:
    """With the context's namespace."""
    configuration = Configuration()
    try:
        async with asyncio.timeout(seconds):  # a credential plugin may wait for its user
            loader = await load_kube_config(file and str(file), context, configuration, persist_config=False)
    except TimeoutError:
        raise DinError(f"the kubeconfig gave no credentials in {seconds:g} s; log in with kubectl") from None
    except (ConfigException, OSError, yaml.YAMLError) as error:
        raise DinError(f"kubectl has no current cluster: {error}") from None
    async with ApiClient(configuration) as client:
        yield Api(client), loader.current_context["context"].get("namespace", "default")
