import os
import re
import shutil
import socket
import subprocess
import sys
import threading
from contextlib import contextmanager

import psutil
import pytest

from lancegate.site.startup import check_port
from tests.support.console import try_password
from tests.support.data import clips, noise
from tests.support.server import (
    LANCEGATE,
    PASSWORD,
    Person,
    Server,
    clean_environment,
    free_ports,
    run_command,
    wait_until,
)


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@contextmanager
def no_new_presence(server):
    """Keep a process that is started again from saying that it is ready, which it does within a second."""
    ((last,),) = server.execute("SELECT max(id) FROM jobs_presence")
    server.execute("INSERT INTO jobs_presence (role, host, seen_at) VALUES ('none', 'none', CURRENT_TIMESTAMP)")
    server.execute(f"CREATE UNIQUE INDEX only_one_more ON jobs_presence ((id > {last})) WHERE id > {last}")
    yield
    server.execute("DROP INDEX only_one_more")


def damage_scratch_files(home):
    shutil.rmtree(home / "spool")
    (home / "broker/control").mkdir()
    (home / "broker/messages/0.lancegate-jobs.msg").mkdir()
    for name in ("spool", "changes", "broker/control/lancegate-jobs.exchange"):
        (home / name).write_bytes(b"")
    for number, content in enumerate([b"", b"\0" * 500, b"\xff", b'{"body": "', b"{}", b"[]", b"7"], 1):
        (home / f"broker/messages/{number}.lancegate-jobs.msg").write_bytes(content)


def test_a_servers_life_from_first_start_to_stop(tmp_path):
    with Server(tmp_path, ADMIN_KEY="", ADMIN_PASSWORD="") as server:
        printed = server.log.read_text()
        password, key = re.findall(r"(?:password|API key) +(\S+)", printed)
        assert server.url in printed
        assert server.home.stat().st_mode & 0o777 == 0o700
        assert try_password(server, "admin", password).status_code == 302

        (scheduler,) = server.processes("scheduler")
        with no_new_presence(server):
            scheduler.kill()
            wait_until(lambda: "scheduler" in server.nobody.http.get("/readyz").text)
        server.processes("web")[0].kill()
        wait_until(server.is_ready)
        processes = server.processes()
        if psutil.LINUX:  # where the supervisor forks, which Lance does not survive
            assert not [each.path for each in processes[0].memory_maps() if "/lance/lance." in each.path]
            assert [
                each.path for each in server.processes("scheduler")[0].memory_maps() if "/lance/lance." in each.path
            ]
    assert server.process.returncode == 0
    wait_until(lambda: all(map(has_ended, processes)))

    damage_scratch_files(server.home)
    server.start()
    admin = Person(server, "admin", key)
    assert server.log.read_text().count(key) == 1
    job = admin.post("jobs", 202, kind="optimize", table=server.put(clips([b"one"])))
    wait_until(lambda: admin.get(f"jobs/{job['id']}")["state"] == "succeeded")
    assert server.log.read_text().count("will be started again") == 2
    processes = server.processes()
    server.process.kill()
    wait_until(lambda: all(map(has_ended, processes)))


def test_a_stop_lets_a_download_finish_and_takes_no_new_request(tmp_path):
    film = noise(48 * 2**20)  # more than the sockets can hold
    with Server(tmp_path, GRACE_SECONDS=120) as server:
        query = {"table": server.put(clips([film])), "column": "media", "key_column": "id", "key_value": 0}
        with server.admin.http.stream("GET", "/admin/lance/blob", params=query) as reply:
            pieces = reply.iter_bytes()
            first = next(pieces)
            server.process.terminate()
            wait_until(lambda: not is_listening(server.port))
            assert first + b"".join(pieces) == film
        server.admin.http.close()
        assert server.process.wait(60) == 0


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def assert_one_line(result, *words):
    (line,) = result.stderr.splitlines()
    assert result.returncode == 1
    assert all(str(word) in line for word in words), line


def test_a_port_in_use_is_one_clear_line(tmp_path):
    port = free_ports()
    with socket.create_server(("127.0.0.1", port), reuse_port=True):
        assert_one_line(run_command("serve", "--home", tmp_path, "--port", port), port, "in use")


def test_a_restart_waits_for_the_killed_server_to_let_go_of_its_port():
    port = free_ports()
    with socket.create_server(("127.0.0.1", port), reuse_port=True) as dying:
        threading.Timer(0.2, dying.close).start()
        assert check_port("127.0.0.1", port) == "127.0.0.1"


@pytest.mark.parametrize("typed", ["$ecret" * 10, " $HOME/is/part/of/it\n"])
def test_a_secret_key_is_taken_as_it_was_typed(tmp_path, typed):
    script = "from lancegate.site.settings import SECRET_KEY; print(SECRET_KEY, end='')"
    environment = {"LANCEGATE_HOME": str(tmp_path), "LANCEGATE_SECRET_KEY": typed}
    assert subprocess.check_output([sys.executable, "-c", script], env=environment, text=True) == typed.strip()


def test_an_unwritable_home_is_one_clear_line(tmp_path):
    (tmp_path / "file").touch()
    home = tmp_path / "file" / "home"
    assert_one_line(run_command("serve", "--home", home, "--port", free_ports()), "Cannot write", home)


def test_a_home_with_read_only_files_is_one_clear_line(tmp_path):
    (tmp_path / "lancegate.sqlite3").touch(0o400)
    as_any_user = ["setpriv", "--bounding-set", "-dac_override"] if os.geteuid() == 0 else []
    command = [*as_any_user, LANCEGATE, "serve", "--home", tmp_path, "--port", str(free_ports())]
    result = subprocess.run(command, env=clean_environment(), capture_output=True, text=True, timeout=200)
    assert_one_line(result, "Cannot write", "lancegate.sqlite3")


def test_a_second_server_on_one_home_is_refused(server, tmp_path):
    second = run_command("serve", "--home", server.home, "--root", tmp_path, "--port", free_ports())
    assert_one_line(second, "Another server", server.home)
    assert server.is_ready()


def test_a_short_admin_key_is_refused(tmp_path):
    assert_one_line(run_command("migrate", "--home", tmp_path, ADMIN_KEY="short"), "LANCEGATE_ADMIN_KEY", 32)


@pytest.mark.local
def test_sign_in_is_throttled_and_a_password_can_be_reset(tmp_path):
    with Server(tmp_path, MAX_FAILED_SIGN_INS=3) as server:
        reset = run_command("reset-password", "admin", "--home", server.home)
        password = reset.stdout.split()[-1]
        assert all("is wrong" in try_password(server, "admin", PASSWORD).text for _ in range(3))
        assert "LANCEGATE_MAX_FAILED_SIGN_INS" in try_password(server, "admin", password).text
        password = run_command("reset-password", "admin", "--home", server.home).stdout.split()[-1]
        assert try_password(server, "admin", password).status_code == 302
        assert_one_line(run_command("reset-password", "ghost", "--home", server.home), "ghost")
