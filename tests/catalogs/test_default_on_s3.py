"""``serve --root s3://…``"""

import os
from unittest import mock

import lance
import pytest

from lancegate.core import extras
from lancegate.core.errors import InvalidInput, Unsupported
from lancegate.door.catalogs import catalogs, stores
from lancegate.records.catalog import secrets
from tests.support.data import customers
from tests.support.relay import Relay, s3_error
from tests.support.server import Server


@pytest.mark.local
def test_a_server_runs_on_s3_with_the_machines_own_credentials(s3, tmp_path):
    server = Server(tmp_path, S3_ENDPOINT=s3.endpoint, S3_REGION=s3.region, S3_USE_MACHINE_CREDENTIALS="true")
    server.root = s3.new_root()
    own = {"AWS_ACCESS_KEY_ID": s3.access_key, "AWS_SECRET_ACCESS_KEY": s3.secret_key}
    with mock.patch.dict(os.environ, own), server:
        admin = server.admin
        admin.connect().create_table("t", customers(5))
        other = admin.post("catalogs", name="other")["root"]
        admin.connect("other").create_table("u", customers(2))
        admin.post("catalogs/lance/refresh", 200)
        assert [each["name"] for each in admin.list_all("tables")] == ["lance.public.t", "other.public.u"]
        # The machine's credentials are never a fallback.
        unchosen = {"root": s3.new_root(), "s3.endpoint": s3.endpoint, "s3.region": s3.region}
        assert "s3.accessKey" in admin.post("catalogs", 400, name="third", **unchosen)["error"]
    for uri, count in ((f"{server.root}/public/t.lance", 5), (f"{other}/public/u.lance", 2)):
        assert lance.dataset(uri, storage_options=s3.storage_options).count_rows() == count


@pytest.mark.django_db
def test_start_up_tests_new_settings_and_only_those(s3, settings):
    root, settings.S3_TIMEOUT_SECONDS = s3.new_root(), 60
    with Relay(s3.endpoint) as relay:
        store = s3.settings | {"s3.endpoint": relay.url}
        for change, words in (({"s3.secretKey": None}, "LANCEGATE_S3_SECRET_KEY"), ({"s3.secretKey": "x"}, "secret")):
            settings.DEFAULT_STORE = store | change
            with pytest.raises(InvalidInput, match=words):
                catalogs.prepare_default(root)
        settings.DEFAULT_STORE = store
        assert catalogs.prepare_default(root).root == root

        relay.instead = lambda request: s3_error(503, "SlowDown")
        assert catalogs.prepare_default(root).root == root
        settings.DEFAULT_STORE = {}
        assert catalogs.prepare_default(None).secrets["s3.secretKey"] == s3.secret_key


@pytest.mark.django_db
def test_keys_saved_under_another_secret_key_are_asked_for_again(s3, settings):
    settings.DEFAULT_STORE, settings.S3_TIMEOUT_SECONDS = s3.settings, 60
    catalog = catalogs.prepare_default(s3.new_root())
    settings.SECRET_KEY = "another"
    secrets.unseal.cache_clear()
    with pytest.raises(secrets.SecretsLost, match="enter it again"):
        stores.root_of(catalog)
    assert stores.root_of(catalogs.prepare_default(None)).s3.secret_key == s3.secret_key


@pytest.mark.django_db
def test_a_missing_extra_is_one_line_that_names_it(s3, settings, monkeypatch):
    settings.DEFAULT_STORE = s3.settings
    monkeypatch.setattr(extras, "find_spec", lambda module: module != "boto3")
    extras.need_extra.cache_clear()
    with pytest.raises(Unsupported) as raised:
        catalogs.prepare_default(s3.new_root())
    assert (
        raised.value.message == "The catalog 'lance' needs the extra 's3'. In Lancegate's checkout: pip install '.[s3]'"
    )
