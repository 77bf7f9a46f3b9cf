import pytest

from tests.support.server import fresh_name


@pytest.fixture
def attach(admin):
    """``attach(keys, **more)`` gives the reply. What was attached is detached when the test ends."""
    names = []

    def attached(keys, status=201, **more):
        reply = admin.post("catalogs", status, **{"name": fresh_name("cat"), **keys, **more})
        if status == 201:
            names.append(reply["name"])
        return reply

    yield attached
    for name in names:
        admin.http.delete(f"/api/v1/catalogs/{name}")
