"""The settings that a sink may give librdkafka. None of them names a file, a library or a command."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from lancegate.core.errors import InvalidInput
from lancegate.core.extras import need_extra
from lancegate.records.catalog import secrets

HIDDEN = "********"
MAX_BROKERS = 100
MAX_VALUE_LENGTH = 256 * 1024
SECRETS = ("sasl.password", "ssl.key.pem", "ssl.key.password")
# For each, the values that it takes, or none for any that librdkafka accepts.
SETTINGS: dict[str, tuple[str, ...]] = {
    "security.protocol": ("PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"),
    "sasl.mechanism": ("PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"),  # GSSAPI would run kinit
    "sasl.username": (),
    "ssl.ca.pem": (),
    "ssl.certificate.pem": (),
    "ssl.endpoint.identification.algorithm": ("https", "none"),
    "client.id": (),
    "client.rack": (),
    "group.id": (),
    "isolation.level": ("read_committed", "read_uncommitted"),
    "max.partition.fetch.bytes": (),
    **dict.fromkeys(SECRETS, ()),
}
# These decide who is sent the secrets, and how well they are protected on the way.
_ROUTE = ("security.protocol", "sasl.mechanism", "ssl.ca.pem", "ssl.endpoint.identification.algorithm")
_DEFAULTS = {"client.id": "lancegate", "group.id": "lancegate", "sasl.mechanism": "PLAIN"}
_FIXED = {
    "allow.auto.create.topics": False,
    "auto.offset.reset": "error",
    "enable.auto.commit": False,
    "enable.auto.offset.store": False,
    "enable.metrics.push": False,
    "enable.partition.eof": True,
    "fetch.queue.backoff.ms": 10,
    "log_level": 0,
    "queued.max.messages.kbytes": 16 * 1024,
    "socket.keepalive.enable": True,
}
_BROKER = re.compile(r"(?:[A-Za-z0-9._-]{1,253}|\[[0-9A-Fa-f:.]{2,45}\]):([0-9]{1,5})")
_TOPIC = re.compile(r"(?!\.\.?$)[A-Za-z0-9._-]{1,249}")


def driver() -> Any:
    need_extra("kafka", "A sink")
    import confluent_kafka

    return confluent_kafka


def check_source(brokers: Sequence[str], topic: str) -> None:
    if not 0 < len(brokers) <= MAX_BROKERS:
        raise InvalidInput(f"brokers: Give 1 to {MAX_BROKERS} addresses.", field="brokers")
    for broker in brokers:
        if not (found := _BROKER.fullmatch(broker)) or not 0 < int(found[1]) < 2**16:
            raise InvalidInput("brokers: Give each as host:port, such as kafka-1:9092.", field="brokers")
    if not _TOPIC.fullmatch(topic):
        raise InvalidInput("topic: Use up to 249 letters, digits and . _ -", field="topic")


def stored(given: Mapping[str, str], old: Mapping[str, str], *, same_brokers: bool) -> dict[str, str]:
    """The settings to save. A secret that is given as it is shown stays as it was."""
    driver()
    now, before = {**_DEFAULTS, **given}, {**_DEFAULTS, **old}
    same_route = same_brokers and all(now.get(name) == before.get(name) for name in _ROUTE)
    kept = {}
    for name, value in given.items():
        if name not in SETTINGS:
            raise _refusal(f"{name[:100]!r} is not accepted. Use {', '.join(SETTINGS)}.")
        if SETTINGS[name] and value not in SETTINGS[name]:
            raise _refusal(f"{name} must be one of {', '.join(SETTINGS[name])}.")
        if not 0 < len(value) <= MAX_VALUE_LENGTH or "\0" in value:
            raise _refusal(f"{name} must have 1 to {MAX_VALUE_LENGTH:,} characters, and no NUL.")
        if name not in SECRETS:
            kept[name] = value
        elif value != HIDDEN:
            kept[name] = secrets.seal({name: value})
        elif name in old and same_route:
            kept[name] = old[name]
        else:
            raise _refusal(f"Give {name} again: a saved secret is not sent to other brokers, or in another way.")
    protocol = given.get("security.protocol", "PLAINTEXT")
    for prefix, is_on in (("sasl.", protocol.startswith("SASL")), ("ssl.", protocol.endswith("SSL"))):
        if not is_on and any(name.startswith(prefix) for name in given):
            raise _refusal(f"The {prefix}* settings have no effect while security.protocol is {protocol}.")
    consumer(kept).close()  # with no brokers it connects to nothing, and librdkafka checks the rest
    return kept


def shown(client: Mapping[str, str]) -> dict[str, str]:
    return {name: HIDDEN if name in SECRETS else value for name, value in client.items()}


def consumer(client: Mapping[str, str], own: Mapping[str, Any] | None = None) -> Any:
    kafka = driver()
    try:
        clear = {name: secrets.unseal(value)[name] if name in SECRETS else value for name, value in client.items()}
        return kafka.Consumer({**_DEFAULTS, **clear, **_FIXED, **(own or {})})
    except secrets.SecretsLost:
        raise _refusal("The secrets were saved under another LANCEGATE_SECRET_KEY. Give them again.") from None
    except kafka.KafkaException as error:
        raise _refusal(error.args[0].str()) from None


def _refusal(problem: str) -> InvalidInput:
    return InvalidInput(f"client: {problem}", field="client")
