import pytest

from tests.support.console import session, submit
from tests.support.data import customers
from tests.support.server import PASSWORD, fresh_name


@pytest.mark.parametrize("kind", ["triggers", "webhooks"])
def test_a_secret_is_replaced_only_once_confirmed_and_the_new_one_is_shown(server, admin, kind):
    name = fresh_name("hook")
    if kind == "triggers":
        fields = {"job": {"kind": "optimize", "table": server.put(customers())}}
    else:  # it stays off, so nothing is ever sent
        fields = {"url": server.url.replace("127.0.0.1", "localhost"), "events": ["job.failed"], "enabled": False}
    old = admin.post(kind, 201, name=name, **fields)["secret"]
    address, console = f"/jobs/{kind}/{name}/secret", session(server).http

    question = console.get(address).text
    assert ("Replace the secret" in question, "whsec_" in question) == (True, False)
    answer = submit(console, address).text
    assert ("whsec_" in answer, old in answer) == (True, False)
    assert submit(session(server, server.person(password=PASSWORD).name).http, address).status_code == 403
