"""The API server through `kubectl proxy`, for the commands that make many calls with the operator's code."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing
from pathlib import Path
from tempfile import TemporaryDirectory

from aiohttp import UnixConnector
from kubernetes.aio.client import ApiClient, Configuration

from din.cli.reach.kubectl import Kubectl
from din_operator.api import Api


@asynccontextmanager
async def api_through(kubectl: Kubectl) -> AsyncIterator[Api]:
    """Whoever reaches the proxy acts as this user, so it listens in a private folder and on no port."""
    with TemporaryDirectory(prefix="din-") as folder, closing(kubectl.proxy(Path(folder, "api"))) as proxy:
        async with UnixConnector(proxy.address) as connector:
            session = {"connector": connector, "trust_env": False}  # HTTPS_PROXY is for kubectl to follow
            async with ApiClient(Configuration("http://localhost", client_session_kwargs=session)) as client:
                yield Api(client)
