import json

import pytest

from lancegate.site.processes import all_processes
from tests.support.compose import FILE, SECRETS, compose_config

GIVEN = dict.fromkeys(SECRETS, "given")


@pytest.mark.parametrize("secret", SECRETS)
def test_no_secret_has_a_default(secret):
    refused = compose_config(**GIVEN | {secret: ""})
    assert (refused.returncode != 0, secret in refused.stderr) == (True, True)


def test_every_process_has_a_service_and_only_the_two_front_doors_are_published():
    config = compose_config(**GIVEN)
    assert (config.returncode, config.stderr) == (0, "")
    services = json.loads(config.stdout)["services"]
    roles = {process.role for process in all_processes()}
    assert {services[role]["command"][0] for role in roles} == roles
    assert not any("volumes" in services[role] for role in roles)
    published = {name: port["host_ip"] for name, service in services.items() for port in service.get("ports", ())}
    assert published == {"web": "127.0.0.1", "flight": "127.0.0.1"}


def test_the_image_does_not_run_as_root():
    last_stage = FILE.with_name("Dockerfile").read_text().rpartition("\nFROM ")[2]
    assert [line for line in last_stage.splitlines() if line.startswith("USER")] == ["USER 10001"]
