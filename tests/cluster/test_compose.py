import json
import shutil
import subprocess
from dataclasses import replace

import psutil
import pytest

from lancegate.site.processes import all_processes
from tests.support.compose import FILE, SECRETS, compose_config
from tests.support.server import free_ports, wait_until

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


def test_the_store_shows_other_containers_only_the_port_that_asks_for_keys(s3):
    services = json.loads(compose_config(**GIVEN).stdout)["services"]
    store, (listening, target) = services["seaweedfs"], services["s3"]["command"]
    flags = dict(flag.split("=") for flag in store["command"] if "=" in flag)
    assert (flags["-ip.bind"], flags["-s3.ip.bind"], store["network_mode"]) == ("127.0.0.1", "127.0.0.1", "service:s3")
    assert target.startswith(f"TCP:127.0.0.1:{flags['-s3.port']},")

    socat, port = shutil.which("socat") or pytest.skip("socat is not installed"), free_ports(1)
    listening = listening.replace("8333,bind=0.0.0.0", f"{port},bind=127.0.0.1")
    target = target.replace(f"127.0.0.1:{flags['-s3.port']}", s3.endpoint.removeprefix("http://"))
    assert "0.0.0.0" not in listening
    with subprocess.Popen([socat, listening, target]) as process:
        try:
            wait_until(lambda: psutil.Process(process.pid).net_connections("tcp"))
            assert replace(s3, endpoint=f"http://127.0.0.1:{port}").client.list_buckets()["Buckets"]
        finally:
            process.kill()


def test_the_image_does_not_run_as_root():
    last_stage = FILE.with_name("Dockerfile").read_text().rpartition("\nFROM ")[2]
    assert [line for line in last_stage.splitlines() if line.startswith("USER")] == ["USER 10001"]
