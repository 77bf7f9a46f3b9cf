"""librdkafka's own mock cluster, on loopback. It speaks Kafka's protocol, but has no SASL or TLS."""

import ctypes
import json
from contextlib import contextmanager

import psutil
import pytest

from tests.support.server import fresh_name


class Kafka:
    """confluent-kafka does not wrap the mock's controls, so they are called in the library that it has loaded."""

    def __init__(self):
        self.driver = pytest.importorskip("confluent_kafka")
        self._library = ctypes.CDLL(next(m.path for m in psutil.Process().memory_maps() if "librdkafka" in m.path))
        self._client = ctypes.c_void_p(self._call("new", ctypes.c_void_p, 0, None, None, ctypes.c_size_t(0)))
        self._cluster = ctypes.c_void_p(self._call("mock_cluster_new", ctypes.c_void_p, self._client, 1))
        self.address = self._call("mock_cluster_bootstraps", ctypes.c_char_p, self._cluster).decode()
        self._call("mock_set_controller_id", None, self._cluster, 1)  # as every real cluster has one
        self.allow_no_group()
        self._producer = self.producer()

    def _call(self, name, result, *arguments):
        function = getattr(self._library, f"rd_kafka_{name}")
        function.restype = result
        return function(*arguments)

    def _control(self, name, *arguments):
        assert self._call(f"mock_{name}", ctypes.c_int, self._cluster, *arguments) == 0

    def close(self):
        del self._producer
        self._call("mock_cluster_destroy", None, self._cluster)
        self._call("destroy", None, self._client)

    def producer(self, **settings):
        quiet = {"log_level": 0, "enable.metrics.push": False, "reconnect.backoff.max.ms": 200}
        return self.driver.Producer({"bootstrap.servers": self.address, **quiet, **settings})

    def topic(self, partitions=1, name=None):
        name = name or fresh_name("topic")
        self._control("topic_create", name.encode(), partitions, 1)
        return name

    def send(self, topic, values, partition=0, key=None, headers=None):
        """Bytes go as they are, None as a tombstone, and anything else as JSON."""
        failures = []
        for value in values:
            value = value if value is None or isinstance(value, bytes) else json.dumps(value)
            self._producer.produce(
                topic, value, key, partition, lambda error, _: error and failures.append(error), headers=headers or []
            )
        assert (self._producer.flush(60), failures) == (0, [])

    def make_anew(self, topic):
        self._control("topic_delete", topic.encode())
        self.topic(name=topic)
        self._producer = self.producer()

    def allow_no_group(self):
        """As a broker answers a principal that has no ACL on any group."""
        find_coordinator, group_authorization_failed, count = 10, 30, 10_000
        errors = (ctypes.c_int * count)(*[group_authorization_failed] * count)
        request = ctypes.c_int16(find_coordinator)
        self._call("mock_push_request_errors_array", None, self._cluster, request, ctypes.c_size_t(count), errors)

    def expire(self, topic, partition, before):
        """As retention does."""
        self._control("partition_delete_records", topic.encode(), partition, ctypes.c_int64(before))

    @contextmanager
    def down(self):
        self._control("broker_set_down", 1)
        try:
            yield
        finally:
            self._control("broker_set_up", 1)


@contextmanager
def kafka():
    cluster = Kafka()
    try:
        yield cluster
    finally:
        cluster.close()
