import socket

import pytest

from tests.probes.support import Server


@pytest.fixture
def serve():
    servers = []

    def start(*answers, **options):
        try:
            servers.append(Server(*answers, **options))
        except OSError:
            if "ip" not in options:
                raise
            pytest.skip(f"this machine has no {options['ip']}")
        return servers[-1]

    yield start
    for server in servers:
        server.close()


@pytest.fixture
def own_socket():
    """A port that is ours, and that refuses connections until it listens."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield held
