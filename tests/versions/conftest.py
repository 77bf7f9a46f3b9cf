from functools import partial

import pytest
from django.conf import settings

from lancegate.records.catalog.models import Catalog
from lancegate.records.iam.models import User
from tests.support.branches import OWNER, Staging


@pytest.fixture
def staging(db, root):
    """``staging(rows)`` gives a table with a branch, in a catalog of this process."""
    settings.SPOOL.mkdir(exist_ok=True)
    User.objects.create(name=OWNER.user, is_admin=True)
    catalog = Catalog(name="scratch", stored_root=str(root))
    if catalog.is_on_s3:
        catalog.set_options(root.store.settings)
    catalog.save()
    return partial(Staging, root)
