"""What the Overview suggests to somebody who is new to a server."""

from typing import NamedTuple

from django.urls import reverse

from lancegate.core.actions import Action
from lancegate.core.caller import Caller
from lancegate.core.names import DEFAULT_CATALOG, TableRef
from lancegate.door.access import decisions
from lancegate.records.catalog import registry
from lancegate.records.iam.models import ApiKey, User
from lancegate.services.demo import install
from lancegate_console.navigation import offers


class Step(NamedTuple):
    title: str
    text: str
    icon: str
    url: str


def still_to_take(caller: Caller, *, has_tables: bool) -> list[Step]:
    steps = []
    if not has_tables and offers(caller, Action.CREATE_TABLE, TableRef(DEFAULT_CATALOG, (), "new")):
        steps += [Step("Import files", "Make a table from CSV, Parquet or pictures.", "upload", reverse("import"))]
    if not has_tables and decisions.may(caller, Action.MANAGE_CATALOGS):
        text = "Serve the Lance tables in a folder or on S3."
        steps += [Step("Attach your tables", text, "database", reverse("catalog-attach"))]
    if decisions.may(caller, Action.MANAGE_IAM) and User.objects.count() == 1:
        steps += [Step("Let someone in", "Add a user, and choose what they see.", "user-plus", reverse("user-new"))]
    if steps and not (has_tables and ApiKey.objects.filter(last_used_at__isnull=False).exists()):
        steps += [Step("Use it from code", "Get a key and lines to paste.", "plug", reverse("connect"))]
    return steps


def in_the_demo(caller: Caller) -> list[Step]:
    """Suggested steps that use the demo's tables. Empty unless those exist and the caller may read them."""
    films, photos = install.FILMS, install.PHOTOS
    if not all(decisions.may(caller, Action.SELECT, ref) and registry.find_table(ref) for ref in (films, photos)):
        return []
    by_words = f"{reverse('table-search', args=[films])}?text=samurai"
    by_picture = f"{reverse('table-search', args=[photos])}?like_row=0&view=gallery"
    steps = [
        Step("Search by words", "Find films about samurai.", "search", by_words),
        Step("Search by picture", "Find photos with like colours.", "images", by_picture),
    ]
    if offers(caller, Action.PUBLISH, photos, unrestricted=True):
        text = f"See what {install.BRANCH} changes, and publish it."
        steps += [Step("Review a branch", text, "git-branch", reverse("table-versions", args=[photos]))]
    if decisions.may(caller, Action.READ_AUDIT):
        text = f"See what {install.USER} read, and was denied."
        steps += [Step("Read the log", text, "scroll-text", f"{reverse('audit')}?user={install.USER}")]
    return steps
