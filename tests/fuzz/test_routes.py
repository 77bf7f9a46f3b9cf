"""No request gets a 500, and every reply is as the OpenAPI document says."""

import copy
import json
import random
import re
from dataclasses import replace

import pytest
import requests
import schemathesis
from hypothesis import HealthCheck, Phase, given, seed, settings
from hypothesis import strategies as st
from schemathesis import GenerationMode
from schemathesis.specs.openapi import checks

from tests.fuzz.world import FIXED, sound_requests
from tests.support.fuzzing import SCALE, SEED, bad_values
from tests.support.server import grant

pytestmark = pytest.mark.local

# An S3 store takes long to start, so only a long run has one.
TOPICS = {topic: requests for topic, requests in sound_requests().items() if topic != "lakes" or SCALE > 1}
SOUND = [request for topic in TOPICS.values() for request in topic]
SHARE_SPOILT = 0.05 * SCALE
CONFORMANCE = [checks.status_code_conformance, checks.content_type_conformance, checks.response_schema_conformance]
# A body with such a field could make the server connect somewhere or touch a folder.
REACHES_OUT = re.compile(
    "url|uri|root|models|endpoint|location|base|broker|server|host|path|catalogs|webhooks|sinks|regist"
)


@pytest.fixture(scope="module")
def document(fuzzed):
    return schemathesis.openapi.from_dict(fuzzed.nobody.get("openapi.json"))


def operations(document):
    return [result.ok() for result in document.get_all_operations()]


def is_of(request, operation):
    pattern = re.sub(r"\{\w+\}", "[^/]+", operation.path)
    return request.method == operation.method.upper() and re.fullmatch(pattern, "/".join(request.parts["path"]))


def path_values(request, operation):
    names = zip(operation.path.split("/"), request.parts["path"], strict=True)
    return {name[1:-1]: value for name, value in names if name.startswith("{")}


def places(value, path=()):
    """The path of every value inside this one."""
    members = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    for key, member in members:
        if key not in FIXED:
            yield (*path, key), member
            yield from places(member, (*path, key))


def spoilings(request):
    for place, value in places(request.parts):
        is_body = place[0] == "body"
        is_route = place[0] == "path" and not re.search("@|^(first|dev|1|tenant|note_idx|more.arrow)$", str(value))
        if value not in ("ARROW", None) and (is_body or len(place) > 1) and not is_route:
            yield from ((place, bad) for bad in bad_values(value, as_text=not is_body))


def spoilt(request, place, bad):
    parts = holder = copy.deepcopy(request.parts)
    for key in place[:-1]:
        holder = holder[key]
    holder[place[-1]] = bad
    return replace(request, parts=parts)


def uses_up(request):
    """Whether, once it has worked, it cannot work on the same objects again."""
    text = f"{request.method} {request.path} {json.dumps(request.parts['body'])}"
    return re.search(r'^DELETE|^PATCH.*"name"|rename|drop_|alter_|cancel|lsm|/jobs |create_index|protection', text)


def test_each_sound_request_works_and_is_answered_as_documented(world, document):
    failures, known = [], operations(document)
    for request in SOUND:
        reply = world.filled(request).send(world.admin.http)
        if not reply.is_success:
            failures.append(f"{request.method} {request.path} {reply.text}")
        for operation in (each for each in known if is_of(request, each)):
            try:
                operation.Case(path_parameters=path_values(request, operation)).validate_response(reply, CONFORMANCE)
            except BaseExceptionGroup as error:
                failures.append(f"{operation.label} {error.exceptions!s:.600}")
        if uses_up(request):
            world.forget()
    assert not failures, "\n".join(failures)


@pytest.mark.parametrize("topic", TOPICS)
def test_no_spoilt_value_gets_a_server_error(world, topic, tally):
    chance, failures = random.Random(SEED), []
    for request in TOPICS[topic]:
        for place, bad in spoilings(request):
            if chance.random() < SHARE_SPOILT:
                reply = world.filled(spoilt(request, place, bad)).send(world.admin.http)
                tally[f"spoilt requests, {topic}"] += 1
                if reply.is_server_error:
                    failures.append(f"{request.method} {request.path} {place} {bad!r:.30}")
                if reply.is_success and uses_up(request):
                    world.forget()
    assert not failures, "\n".join(failures)


def test_a_nul_is_refused_wherever_the_database_would_hold_it_as_json(world):
    properties, word = {"a\0": "b"}, {"name": "word", "type": "string", "default": "\0"}
    for route, body in (
        ("/api/v1/policies", {"name": "nul", "statements": [grant("lance.*", masks={"a\0": "null"})]}),
        ("/api/v1/policies", {"name": "nul", "statements": [grant('lance."\0".*')]}),
        ("/api/v1/namespaces", {"name": "lance.nul", "properties": properties}),
        ("/api/v1/retrievers", {"name": "nul", "kind": "text", "sql": "SELECT $word FROM t", "parameters": [word]}),
        ("/v1/table/nul/declare", {"properties": properties}),
    ):
        assert "There is a NUL in" in world.admin.http.post(route, json=body).text


def reaches_out(operation, document):
    """Judged from the document, so that a new route is held back before anyone has thought of it here."""
    components, names = document.raw_schema["components"]["schemas"], [operation.path]
    described = [document.raw_schema["paths"][operation.path][operation.method].get("requestBody", {})]
    while described:
        text = json.dumps(described.pop())
        names += re.findall(r'"([\w.]+)": \{', text)
        described += [components[name] for name in re.findall(r"components/schemas/(\w+)", text)]
    names += [parameter.name for parameter in operation.query]
    return operation.method in ("post", "put", "patch") and REACHES_OUT.search(" ".join(names))


def aim(case, sound, *, is_confined):
    """Point a generated case at objects that exist. A confined one changes only plain fields of the sound one."""
    case.path_parameters = path_values(sound, case.operation)
    case.query = sound.parts["query"] | (case.query or {})
    if isinstance(body := sound.parts["body"], dict) and isinstance(case.body, dict):
        plain = {name for name, value in body.items() if not isinstance(value, dict)} - set(FIXED)
        free = plain if is_confined else case.body.keys() - {"table"}
        case.body = body | {name: value for name, value in case.body.items() if name in free}
    elif is_confined:
        case.body = body or {}


def test_schemathesis_finds_no_server_error_and_no_undocumented_reply(world, document, tally):
    failures = {}
    for operation in operations(document):
        sound = next((request for request in SOUND if is_of(request, operation)), None)
        is_confined = reaches_out(operation, document)
        if (sound or not is_confined) and random.Random(f"{SEED} {operation.label}").random() < SCALE / 3:
            try:
                fuzz_operation(world, operation, sound, is_confined, tally)
            except (Exception, BaseExceptionGroup) as error:
                failures[operation.label] = str(getattr(error, "exceptions", error))[:600]
    assert not failures, json.dumps(failures, indent=1)


def fuzz_operation(world, operation, sound, is_confined, tally):
    cases = st.one_of([operation.as_strategy(generation_mode=mode) for mode in GenerationMode])

    @seed(SEED)
    @settings(max_examples=2 + SCALE, phases=[Phase.generate], suppress_health_check=list(HealthCheck))
    @given(cases, st.integers(0, 3))
    def run(case, chance):
        if sound and (chance or is_confined):
            aim(case, world.filled(sound), is_confined=is_confined)
        reply = case.call(base_url=world.server.url, headers={"x-api-key": world.admin.key}, session=session)
        tally[f"schemathesis cases, answered {reply.status_code // 100}xx"] += 1
        case.validate_response(reply, [schemathesis.checks.not_a_server_error, *CONFORMANCE])
        if sound and reply.status_code < 300 and uses_up(sound):
            world.forget()

    with requests.Session() as session:
        session.trust_env = False
        run()
