"""The console over plain HTTP, for what needs no browser."""

import re
from html.parser import HTMLParser

from tests.support.server import PASSWORD, Person


def submit(client, path, **fields):
    return client.post(path, data=fields | {"csrfmiddlewaretoken": client.cookies["lancegate_csrf"]})


class OpenForm(HTMLParser):
    """The first form in a page's main part that holds ``marker``, as a browser holds it. ``send`` gives the reply."""

    def __init__(self, client, path, reply=None, marker='class="card form"'):
        super().__init__()
        self.client, self.path, self.values, self._open = client, path, {}, None
        self.text = (reply or client.get(path)).text
        main = self.text.partition("<main")[2]
        self.feed(
            next(form for form in re.findall("<form.*?</form>", main, re.DOTALL) if marker in form and '"post"' in form)
        )

    def handle_starttag(self, tag, attributes):
        given = dict(attributes)
        if tag == "form":
            self.path = given.get("action", self.path)
        elif tag in ("select", "textarea"):
            self._open = tag, self.values.setdefault(given["name"], [])
            self._open[1].append(None if tag == "select" else "")
        elif tag == "option" and self._open and ("selected" in given or self._open[1][-1] is None):
            self._open[1][-1] = given["value"]
        elif tag == "input" and "name" in given and (given.get("type") != "checkbox" or "checked" in given):
            self.values.setdefault(given["name"], []).append(given.get("value", "on" * ("checked" in given)))

    def handle_data(self, text):
        if self._open and self._open[0] == "textarea":
            self._open[1][-1] = text.removeprefix("\n")

    def handle_endtag(self, tag):
        if tag in ("select", "textarea"):
            self._open = None

    def send(self, **typed):
        return self.client.post(self.path, data=self.values | typed)

    def asked_again(self, **typed):
        reply = self.send(**typed)
        assert (reply.status_code, 'role="alert"' in reply.text) == (200, True)
        return OpenForm(self.client, self.path, reply)


def try_password(server, name, password, client=None):
    client = client or Person(server, name, None).http
    client.get("/sign-in")
    return submit(client, "/sign-in", name=name, password=password)


def session(server, name="admin"):
    """A person who holds the console's cookie and no key."""
    person = Person(server, name, None)
    assert try_password(server, name, PASSWORD, person.http).status_code == 302
    return person
