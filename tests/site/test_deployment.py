import json
import re
import ssl
import uuid

import httpx
import pytest
import trustme
from adbc_driver_flightsql import dbapi

from lancegate.core.errors import Unavailable
from lancegate.door.lsm import writer_address, writer_link
from tests.support.clients import ipc_stream
from tests.support.data import clips
from tests.support.lsm import keyed, notes
from tests.support.server import Server, free_ports, run_command

PREFIX = "/tools/lance"
AUTHORITY = trustme.CA()


@pytest.fixture(scope="module")
def deployed(tmp_path_factory):
    """A server with TLS, under a path, that believes a proxy on loopback."""
    folder = tmp_path_factory.mktemp("deployed")
    certificate = AUTHORITY.issue_cert("127.0.0.1")
    certificate.private_key_pem.write_to_path(folder / "key.pem")
    certificate.cert_chain_pems[0].write_to_path(folder / "certificate.pem")
    tls = {"TLS_CERTIFICATE": folder / "certificate.pem", "TLS_KEY": folder / "key.pem"}
    with Server(folder, PATH_PREFIX=f"{PREFIX}/", TRUSTED_PROXIES="127.0.0.0/8", LOG_FORMAT="json", **tls) as running:
        yield running


def test_pages_assets_and_links_keep_the_prefix(deployed, visit):
    table = deployed.put(clips([b"x"]))
    page = visit(deployed, prefix=PREFIX, ignore_https_errors=True)
    page.goto(f"{PREFIX}/tables/{table}")
    page.get_by_text("text/plain").wait_for()
    addresses = re.findall(r'(?:href|src|action|hx-get|data-blob)="(/[^"]*)"', page.content())
    assert addresses
    assert [address for address in addresses if not address.startswith(f"{PREFIX}/")] == []
    assert {(cookie["path"], cookie["secure"]) for cookie in page.context.cookies()} == {(f"{PREFIX}/", True)}
    assert page.problems == []

    url = deployed.admin.post("blob-links", table=table, column="media", key_column="id", key_value="0")["url"]
    assert url.startswith(f"{deployed.url}{PREFIX}/")
    assert deployed.nobody.http.get(url).content == b"x"
    (row,) = deployed.admin.post("sql", 200, sql=f"SELECT * FROM {table}")["results"]
    assert row["media"]["url"].startswith(f"{PREFIX}/admin/lance/blob?")


def test_flight_speaks_tls_too(deployed):
    options = {
        "adbc.flight.sql.client_option.tls_root_certs": AUTHORITY.cert_pem.bytes().decode(),
        "adbc.flight.sql.authorization_header": f"Bearer {deployed.admin.key}",
    }
    address = f"grpc+tls://127.0.0.1:{deployed.port + 1}"
    with dbapi.connect(address, options, autocommit=True) as connection, connection.cursor() as cursor:
        cursor.execute("SELECT 1 + 1")
        assert cursor.fetchall() == [(2,)]


def test_the_writer_speaks_tls_too(deployed):
    table = deployed.put(keyed(range(2)))
    deployed.admin.post(f"tables/{table}/lsm", sharding="unsharded")
    merge = {"on": "id", "when_matched_update_all": True, "when_not_matched_insert_all": True}
    sent = deployed.admin.http.post(
        f"/v1/table/{table}/merge_insert/", params=merge, content=ipc_stream(keyed([1], "new"))
    )
    assert sent.is_success, sent.text
    assert (notes(deployed.admin.rows(table)), notes(deployed.dataset(table).to_table())[1]) == (
        {0: "old", 1: "new"},
        "old",
    )
    trusting, address = (
        ssl.create_default_context(cadata=AUTHORITY.cert_pem.bytes().decode()),
        f"127.0.0.1:{deployed.port + 2}",
    )
    assert httpx.get(f"https://{address}", verify=trusting, trust_env=False).status_code == 401
    with pytest.raises(httpx.TransportError):
        httpx.get(f"http://{address}", trust_env=False)


@pytest.mark.django_db
def test_the_secret_goes_to_no_listener_with_another_certificate(deployed, settings):
    settings.WRITER_URL, settings.WRITER_WAIT_SECONDS = f"https://127.0.0.1:{deployed.port + 2}", 0
    writer_address.publish("127.0.0.1", deployed.port + 2, b"another certificate")
    with pytest.raises(Unavailable) as refused:
        writer_link.seal(uuid.uuid4())
    assert isinstance(refused.value.__cause__, ssl.SSLCertVerificationError)


def test_a_forwarded_address_is_believed_only_from_a_trusted_proxy(deployed, server):
    for each, address in ((deployed, "127.0.0.9"), (server, "127.0.0.1")):
        table = each.put(clips([b"x"]))
        each.admin.blob(table, 0, {"x-forwarded-for": "127.0.0.9"})
        assert [record["address"] for record in each.admin.list_all("audit", table=table)] == [address]


def test_a_log_line_bears_the_id_of_its_request(deployed):
    table = deployed.put(clips([b"x"]))
    next(deployed.location(table).glob("_versions/*.manifest")).write_bytes(b"broken")
    reply = deployed.admin.http.get(f"/api/v1/tables/{table}", headers={"x-request-id": "ask-1"})
    lines = [json.loads(line) for line in deployed.log.read_text().splitlines() if "ask-1" in line]
    assert (reply.headers["x-request-id"], lines[0]["request_id"], lines[0]["levelname"]) == (
        "ask-1",
        "ask-1",
        "WARNING",
    )


def test_half_a_certificate_never_falls_back_to_plain_http(tmp_path):
    result = run_command("serve", "--home", tmp_path, "--port", free_ports(), TLS_KEY=tmp_path / "key.pem")
    assert (result.returncode, "LANCEGATE_TLS_CERTIFICATE" in result.stderr) == (1, True)
