import pytest

from lancegate.client import Session


@pytest.fixture
def client(server):
    with Session(server.url, server.admin.key) as session:
        yield session
