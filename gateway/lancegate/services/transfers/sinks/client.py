"""The settings that a sink may give Kafka's clients. None of them names a file, a library or a command."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from lancegate.core.errors import InvalidInput
from lancegate.core.extras import need_extra
from lancegate.records.catalog import secrets
from lancegate.records.catalog.addresses import service_url

HIDDEN = "********"
MAX_BROKERS = 100
REGISTRY_SECONDS = 10
MAX_VALUE_LENGTH = 256 * 1024
REGISTRY_URL, REGISTRY_LOGIN = "schema.registry.url", "basic.auth.user.info"
SECRETS = ("sasl.password", "ssl.key.pem", "ssl.key.password", REGISTRY_LOGIN)
# Each setting's allowed values. An empty tuple allows any value that librdkafka accepts.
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
    REGISTRY_URL: (),
    **dict.fromkeys(SECRETS, ()),
}
# These decide who is sent the secrets, and how well they are protected on the way.
_ROUTE = ("security.protocol", "sasl.mechanism", "ssl.ca.pem", "ssl.endpoint.identification.algorithm")
_DEFAULTS = {"client.id": "lancegate", "group.id": "lancegate", "sasl.mechanism": "PLAIN"}
_FIXED = {
    "allow.auto.create.topics": False,
    "enable.metrics.push": False,
    "log_level": 0,
    "socket.keepalive.enable": True,
}
_CONSUMING = {
    "auto.offset.reset": "error",
    "enable.auto.commit": False,
    "enable.auto.offset.store": False,
    "enable.partition.eof": True,
    "fetch.queue.backoff.ms": 10,
    "queued.max.messages.kbytes": 16 * 1024,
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
    """The settings to save. A secret that is given as the placeholder ``HIDDEN`` keeps its saved value."""
    driver()
    now, before = {**_DEFAULTS, **given}, {**_DEFAULTS, **old}
    same_route = same_brokers and all(now.get(name) == before.get(name) for name in _ROUTE)
    same_registry, kept = given.get(REGISTRY_URL) == old.get(REGISTRY_URL), {}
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
        elif name in old and (same_registry if name == REGISTRY_LOGIN else same_route):
            kept[name] = old[name]
        else:
            raise _refusal(f"Give {name} again: a saved secret is not sent to another address, or in another way.")
    protocol = given.get("security.protocol", "PLAINTEXT")
    for prefix, is_on in (("sasl.", protocol.startswith("SASL")), ("ssl.", protocol.endswith("SSL"))):
        if not is_on and any(name.startswith(prefix) for name in given):
            raise _refusal(f"The {prefix}* settings have no effect while security.protocol is {protocol}.")
    _check_registry(given)
    consumer(kept).close()  # with no brokers it connects to nothing, and librdkafka checks the rest
    return kept


def _check_registry(given: Mapping[str, str]) -> None:
    if REGISTRY_URL in given:
        try:
            service_url(given[REGISTRY_URL], REGISTRY_URL)
        except InvalidInput as error:
            raise _refusal(error.message) from None
    elif REGISTRY_LOGIN in given:
        raise _refusal(f"{REGISTRY_LOGIN} has no effect without {REGISTRY_URL}.")
    if (login := given.get(REGISTRY_LOGIN, HIDDEN)) != HIDDEN and ":" not in login:
        raise _refusal(f"Give {REGISTRY_LOGIN} as user:password.")


def shown(client: Mapping[str, str]) -> dict[str, str]:
    return {name: HIDDEN if name in SECRETS else value for name, value in client.items()}


def consumer(client: Mapping[str, str], own: Mapping[str, Any] | None = None) -> Any:
    kafka = driver()
    try:
        return kafka.Consumer({**_for_brokers(client), **_CONSUMING, **(own or {})})
    except kafka.KafkaException as error:
        raise _refusal(error.args[0].str()) from None


def admin(client: Mapping[str, str], own: Mapping[str, Any]) -> Any:
    """Only this kind of client tells a topic's id. It asks for metadata, as a consumer does."""
    from confluent_kafka.admin import AdminClient

    return AdminClient({**_for_brokers(client), **own})


def registry(client: Mapping[str, str]) -> Any:
    """None if the sink has no Schema Registry."""
    from confluent_kafka.schema_registry import SchemaRegistryClient

    if REGISTRY_URL not in client:
        return None
    login = {name: value for name, value in _unsealed(client).items() if name == REGISTRY_LOGIN}
    url = service_url(client[REGISTRY_URL], REGISTRY_URL)
    return SchemaRegistryClient({"url": url, "timeout": REGISTRY_SECONDS, "max.retries": 0, **login})


def _for_brokers(client: Mapping[str, str]) -> dict[str, Any]:
    given = {name: value for name, value in _unsealed(client).items() if name not in (REGISTRY_URL, REGISTRY_LOGIN)}
    return {**_DEFAULTS, **given, **_FIXED}


def _unsealed(client: Mapping[str, str]) -> dict[str, str]:
    try:
        return {name: secrets.unseal(value)[name] if name in SECRETS else value for name, value in client.items()}
    except secrets.SecretsLost:
        raise _refusal("The secrets were saved under another LANCEGATE_SECRET_KEY. Give them again.") from None


def _refusal(problem: str) -> InvalidInput:
    return InvalidInput(f"client: {problem}", field="client")
