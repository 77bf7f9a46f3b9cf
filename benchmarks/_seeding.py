"""Fills a server's database in bulk for ``growth``. It runs as a process of its own, in that server's home."""

import json
import sys
from datetime import datetime, timedelta

import django

django.setup()

from django.db import connection, transaction  # noqa: E402
from django.utils import timezone  # noqa: E402

from lancegate.core.processes import changes  # noqa: E402
from lancegate.door.catalogs import locating  # noqa: E402
from lancegate.door.upkeep import health  # noqa: E402
from lancegate.records.audit.models import AuditEvent  # noqa: E402
from lancegate.records.catalog.models import Catalog, Table  # noqa: E402
from lancegate.records.iam.models import Policy, User  # noqa: E402
from lancegate.records.jobs.models import Job  # noqa: E402
from lancegate.records.upkeep.models import Health  # noqa: E402

NOW = timezone.now()
META = AuditEvent._meta  # noqa: SLF001


def tables():
    """Each is noted as measured, as it would be on a server that has run for a while. One in ten has a finding."""
    locating.sweep(Catalog.objects.get(name="lance"))
    times = {"measured_at": NOW, "rests_until": NOW, "expires_at": NOW + timedelta(days=1)}
    finding = {"small_fragments": "40 fragments hold what 1 could, which slows reads."}
    rows = [
        Health(table=table, mark=health.change_mark(table), findings=None if number % 10 else finding, **times)
        for number, table in enumerate(Table.objects.select_related("catalog").order_by("full_name"))
    ]
    Health.objects.all().delete()
    Health.objects.bulk_create(rows, ignore_conflicts=True)


def policies(numbers):
    """Each has a user of its own, and names one table."""

    def statement(number):
        resources = [f"lance.many.t{number:05}"]
        return {"effect": "allow", "actions": ["data:SelectTable"], "resources": resources, "row_filter": "id > 0"}

    users = User.objects.bulk_create(User(name=f"user{number}") for number in numbers)
    made = Policy.objects.bulk_create(Policy(name=f"p{number}", statements=[statement(number)]) for number in numbers)
    link = Policy.users.through
    link.objects.bulk_create(link(policy=policy, user=user) for policy, user in zip(made, users, strict=True))


def jobs(numbers):
    known = list(Table.objects.values_list("id", "full_name"))
    ended = {"kind": "optimize", "user": "system", "is_maintenance": True, "is_cleaned_up": True, "options": {}}
    Job.objects.bulk_create(
        Job(
            table_id=known[number % len(known)][0],
            table_name=known[number % len(known)][1],
            state="succeeded" if number else "failed",
            finished_at=NOW - timedelta(minutes=numbers.stop - number),
            **ended,
        )
        for number in numbers
    )


def audit(numbers, first_time):
    """One a second. The ORM would take a minute, so its values for one record serve as the pattern."""
    pattern = AuditEvent(way_in="api", address="127.0.0.1", detail="blob media where id = 1")
    fields = [field for field in META.concrete_fields if not field.primary_key]
    usual = {field.column: field.get_db_prep_save(field.pre_save(pattern, True), connection) for field in fields}

    def record(number):
        own = {
            "time": connection.ops.adapt_datetimefield_value(first_time + timedelta(seconds=number)),
            "user": f"user{number % 100}",
            "table": f"lance.many.t{number % 101:05}",
            "action": "data:SelectTable" if number > 9 else "table:Drop",
            "outcome": "allowed" if number % 1000 else "denied",
        }
        return list((usual | own).values())

    columns = ", ".join(map(connection.ops.quote_name, usual))
    with connection.cursor() as cursor:
        statement = f"INSERT INTO {META.db_table} ({columns}) VALUES ({', '.join(['%s'] * len(usual))})"
        cursor.executemany(statement, map(record, numbers))


wanted = json.load(sys.stdin)
tables()
with transaction.atomic():
    policies(range(*wanted["policies"]))
    jobs(range(*wanted["jobs"]))
    audit(range(*wanted["audit records"]), datetime.fromisoformat(wanted["since"]))
    changes.announce()
