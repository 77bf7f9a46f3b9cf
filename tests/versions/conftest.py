from functools import partial

import pytest
from django.conf import settings

from lancegate.catalog.models import Catalog
from lancegate.iam.models import User
from tests.support.branches import OWNER, Staging


@pytest.fixture
def staging(db, tmp_path):
    """``staging(rows)`` gives a table with a branch, in a catalog of this process."""
    settings.SPOOL.mkdir(exist_ok=True)
    User.objects.create(name=OWNER.user, is_admin=True)
    Catalog.objects.create(name="scratch", stored_root=str(tmp_path))
    return partial(Staging, tmp_path)
