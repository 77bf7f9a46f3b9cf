"""An S3 store of the test's own: SeaweedFS or MinIO, on loopback, with keys required."""

import json
import os
import shutil
import subprocess
import tempfile
import time
import uuid
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from unittest import mock

import pytest

from tests.support.server import free_ports

BUCKET = "lake"
_PARTS = ("s3", "master", "volume", "filer")


@dataclass(frozen=True)
class Store:
    """``dataclasses.replace(store, endpoint=...)`` is the same store through a proxy."""

    endpoint: str
    access_key: str = "LANCEGATETESTACCESSKEY"
    secret_key: str = "lancegate-test-secret-0f3a9c71"
    region: str = "us-east-1"
    bucket: str = BUCKET

    def new_root(self):
        return f"s3://{self.bucket}/{uuid.uuid4().hex[:12]}"

    @property
    def settings(self):
        """For ``POST catalogs``."""
        return {
            "s3.endpoint": self.endpoint,
            "s3.accessKey": self.access_key,
            "s3.secretKey": self.secret_key,
            "s3.region": self.region,
            "s3.pathStyle": True,
        }

    @property
    def storage_options(self):
        """For pylance."""
        return {
            "aws_endpoint": self.endpoint,
            "aws_access_key_id": self.access_key,
            "aws_secret_access_key": self.secret_key,
            "aws_region": self.region,
            "allow_http": "true",
        }

    @property
    def environment(self):
        """Makes a client that was given no options fail here, rather than turn to AWS or to a metadata address."""
        return {
            "AWS_ENDPOINT": self.endpoint,
            "AWS_ENDPOINT_URL": self.endpoint,
            "AWS_ALLOW_HTTP": "true",
            "AWS_REGION": self.region,
            "AWS_ACCESS_KEY_ID": "unset",
            "AWS_SECRET_ACCESS_KEY": "unset",
            "AWS_EC2_METADATA_DISABLED": "true",
        }

    def location(self, uri):
        from lancegate.engine.storage.locations import Location, S3Access

        return Location(uri, S3Access(self.endpoint, self.region, self.access_key, self.secret_key))

    @cached_property
    def client(self):
        import boto3
        from botocore.config import Config

        session = boto3.Session(self.access_key, self.secret_key, region_name=self.region)
        config = Config(s3={"addressing_style": "path"}, retries={"total_max_attempts": 1})
        return session.client("s3", endpoint_url=self.endpoint, config=config)

    def keys(self, uri):
        """The objects under a URI, by their paths from it."""
        return sorted(path for path, _ in self.location(uri).files.walk())


@contextmanager
def seaweed():
    """Gives a ``Store`` with one empty bucket."""
    weed = shutil.which("weed") or pytest.skip("SeaweedFS (weed) is not installed")
    pytest.importorskip("boto3")
    first = free_ports(8)
    ports = [f"-{part}.port{kind}" for part in _PARTS for kind in ("", ".grpc")]
    store = Store(f"http://127.0.0.1:{first}")
    with tempfile.TemporaryDirectory() as folder:
        keys = {"accessKey": store.access_key, "secretKey": store.secret_key}
        identity = {"name": "tests", "credentials": [keys], "actions": ["Admin", "Read", "List", "Write"]}
        Path(folder, "s3.json").write_text(json.dumps({"identities": [identity]}))
        command = [
            *(weed, f"-logdir={folder}", "server", f"-dir={folder}", "-ip=127.0.0.1", "-ip.bind=127.0.0.1"),
            *("-s3", "-s3.ip.bind=127.0.0.1", f"-s3.config={folder}/s3.json", "-s3.port.iceberg=0"),
            *(f"-s3.localSocket={folder}/s3.sock", f"-filer.localSocket={folder}/filer.sock"),
            *("-master.telemetry=false", "-master.peers=none", "-master.volumeSizeLimitMB=1024"),
            *("-volume.max=100", "-volume.minFreeSpace=0", "-volume.preStopSeconds=0"),
            *(f"{flag}={first + number}" for number, flag in enumerate(ports)),
        ]
        try:
            with _running(store, command, folder):
                yield store
        finally:
            for number, part in enumerate(_PARTS):  # it puts these there whatever it is told
                Path(f"/tmp/seaweedfs-{part}-grpc-{first + 2 * number + 1}.sock").unlink(missing_ok=True)


@contextmanager
def minio(region=None):
    """As ``seaweed``. With a region, it refuses any other. It also takes addresses like ``BUCKET.localhost``."""
    program = shutil.which("minio") or pytest.skip("MinIO is not installed")
    pytest.importorskip("boto3")
    port = free_ports(2)
    store = Store(f"http://127.0.0.1:{port}", region=region or Store.region)
    site = {"MINIO_DOMAIN": "localhost"} | ({"MINIO_SITE_REGION": region} if region else {})
    keys = {"MINIO_ROOT_USER": store.access_key, "MINIO_ROOT_PASSWORD": store.secret_key}
    quiet = {"MINIO_UPDATE": "off", "MINIO_BROWSER": "off", "MINIO_CALLHOME_ENABLE": "off"}
    with tempfile.TemporaryDirectory() as folder:
        addresses = f"--address=127.0.0.1:{port}", f"--console-address=127.0.0.1:{port + 1}"
        environment = {"HOME": folder, "PATH": os.environ["PATH"], **keys, **site, **quiet}
        with _running(store, [program, "server", *addresses, f"{folder}/data"], folder, environment):
            yield store


@contextmanager
def _running(store, command, folder, environment=None):
    log = Path(folder, "log")
    with log.open("wb") as output:
        process = subprocess.Popen(command, cwd=folder, env=environment, stdout=output, stderr=output)
    try:
        _wait_until_writable(store, process, log)
        with mock.patch.dict(os.environ, store.environment):
            yield
    finally:
        process.kill()
        process.wait()


def _wait_until_writable(store, process, log):
    from botocore.exceptions import BotoCoreError, ClientError

    deadline = time.monotonic() + 120
    while True:
        try:
            if not store.client.list_buckets()["Buckets"]:
                store.client.create_bucket(Bucket=store.bucket)
            # Its first conditional write waits some seconds for its lock service, longer than the server would.
            key = uuid.uuid4().hex
            store.client.put_object(Bucket=store.bucket, Key=key, Body=bytes(4096), IfNoneMatch="*")
            store.client.delete_object(Bucket=store.bucket, Key=key)
            return
        except (BotoCoreError, ClientError) as error:
            if process.poll() is not None or time.monotonic() > deadline:
                pytest.fail(f"The store did not start: {error}\n{log.read_text()[-3000:]}")
            time.sleep(0.2)
