import shutil

import pytest
import trustme
from kombu.exceptions import OperationalError

from lancegate.records.jobs import broker
from tests.support.jobs import Redis


@pytest.mark.parametrize(
    ("name", "is_trusted", "connects"),
    [("127.0.0.1", True, True), ("127.0.0.1", False, False), ("another.example", True, False)],
)
def test_rediss_takes_only_a_trusted_certificate_for_its_own_host(settings, tmp_path, name, is_trusted, connects):
    pytest.importorskip("redis")
    if shutil.which("redis-server") is None:
        pytest.skip("redis-server is not on PATH")
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "authority.pem")
    authority.issue_cert(name).private_key_and_cert_chain_pem.write_to_path(tmp_path / "redis.pem")
    redis = Redis(tmp_path, tls=tmp_path / "redis.pem")
    settings.REDIS_URL = f"rediss://127.0.0.1:{redis.port}/0" + is_trusted * f"?ssl_ca_certs={tmp_path}/authority.pem"
    redis.start()
    try:
        with broker.application.__wrapped__().connection_for_write() as connection:
            if connects:
                assert connection.default_channel.client.ping()
            else:
                with pytest.raises(OperationalError, match="certificate verify failed"):
                    connection.ensure_connection(max_retries=0)
    finally:
        redis.stop()
