"""The console over plain HTTP, for what needs no browser."""

from tests.support.server import PASSWORD, Person


def submit(client, path, **fields):
    return client.post(path, data=fields | {"csrfmiddlewaretoken": client.cookies["lancegate_csrf"]})


def try_password(server, name, password, client=None):
    client = client or Person(server, name, None).http
    client.get("/sign-in")
    return submit(client, "/sign-in", name=name, password=password)


def session(server, name="admin"):
    """A person who holds the console's cookie and no key."""
    person = Person(server, name, None)
    assert try_password(server, name, PASSWORD, person.http).status_code == 302
    return person
