import threading

import pytest

from tests.substantive.server import ChatServer


@pytest.fixture
def server():
    with ChatServer() as chat:
        thread = threading.Thread(target=chat.serve_forever, args=(0.01,))
        thread.start()
        yield chat
        chat.release.set()
        chat.shutdown()
        thread.join()


@pytest.fixture
def client(server):
    with server.client() as connected:
        yield connected
