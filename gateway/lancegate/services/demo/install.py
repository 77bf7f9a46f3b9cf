"""Adds the demo to a server, through the same door as anything else."""

from lancegate.core.caller import Caller
from lancegate.core.extras import need_extra
from lancegate.core.names import TableRef
from lancegate.door.catalogs import catalogs, lifecycle
from lancegate.records.catalog.models import Catalog
from lancegate.records.iam.models import User
from lancegate.services.people import api_keys, first_start, policies, users

CATALOG = "demo"
USER = "analyst"
STATEMENTS = [
    {
        "effect": "allow",
        "actions": ["data:SelectTable"],
        "resources": ["demo.public.photos", "demo.public.videos"],
        "row_filter": "tenant = ${user.tenant}",
    },
    {
        "effect": "allow",
        "actions": ["data:SelectTable"],
        "resources": ["demo.public.films"],
        "row_filter": "country = ${user.country}",
        "masks": {"box_office": "null", "starring": "redact"},
    },
]


def install_demo() -> first_start.NewAccount | None:
    """Returns the demo's user, or None if a catalog of the demo's name is already there."""
    if Catalog.objects.filter(name=CATALOG).exists():
        return None
    need_extra("demo", "The demo")
    from lancegate.services.demo import sources

    tables = {"photos": sources.photos(), "videos": sources.videos(), "films": sources.films()}

    admin = Caller(User.objects.filter(is_admin=True, is_active=True).earliest("created_at").name, "command")
    catalogs.attach(admin, CATALOG)
    for name, rows in tables.items():
        lifecycle.create_table(admin, TableRef(CATALOG, (), name), rows.to_reader())
    if User.objects.filter(name=USER).exists():
        return None
    password = first_start.random_password()
    users.create_user(admin, USER, attributes={"tenant": "science", "country": "Japan"}, password=password)
    policies.create_policy(admin, "demo-analyst", statements=STATEMENTS, users=[USER])
    return first_start.NewAccount(USER, password, api_keys.create_key(admin, USER, label="demo")[1])
