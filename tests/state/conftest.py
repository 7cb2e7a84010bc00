import pytest

from tests.support.valkey import ValkeyServer


@pytest.fixture
def server():
    with ValkeyServer() as server:
        yield server
