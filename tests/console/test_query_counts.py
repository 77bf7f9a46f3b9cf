"""A page makes as many database queries for many tables, users and policies as for a few."""

import lance
import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from lancegate.core.caller import Caller
from lancegate.core.names import TableRef
from lancegate.core.processes import changes
from lancegate.door.catalogs import catalogs
from lancegate.records.audit import log
from lancegate.records.iam.models import User
from lancegate.services.automation import jobs
from lancegate.services.people import policies, users
from tests.support.data import customers
from tests.support.server import grant

TABLE = "/tables/counted.public.t0"
PAGES = ["/overview", "/catalog", "/jobs", "/people", "/people/groups", "/people/policies", "/audit", "/jump?q=t"]
PAGES += [TABLE, f"{TABLE}/schema", f"{TABLE}/access", f"{TABLE}/versions", f"{TABLE}/maintenance"]


@pytest.mark.django_db(transaction=True)
def test_the_number_of_queries_does_not_grow(client, tmp_path, monkeypatch):
    monkeypatch.setattr(changes, "LIFETIME", 600)  # on a slow machine a lookup would lapse in the middle of a page
    admin = Caller("admin", "test")
    client.force_login(User.objects.create(name=admin.user, is_admin=True))
    catalogs.attach(admin, "counted", root=str(tmp_path))

    def grow(numbers):
        for number in numbers:
            lance.write_dataset(customers(), tmp_path / f"t{number}.lance")
            lance.write_dataset(customers(), tmp_path / "t0.lance", mode="append")
            users.create_user(admin, f"u{number}", groups=[f"g{number}"])
            policies.create_policy(admin, f"p{number}", statements=[grant("counted.*")], groups=[f"g{number}"])
            jobs.submit(admin, "optimize", TableRef.parse(f"counted.public.t{number}"))

    def queries(path):
        assert client.get(path).status_code == 200
        changes.announce()  # nothing may be spared by a cache
        with CaptureQueriesContext(connection) as captured:
            client.get(path)
        return sum(query["sql"].startswith("SELECT") for query in captured)

    grow(range(2))
    few = {path: queries(path) for path in PAGES}
    grow(range(2, 9))
    assert [path for path in PAGES if queries(path) > few[path]] == []
    log.flush()
    changes.announce()
