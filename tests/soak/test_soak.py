"""Mixed work against a model, while processes are killed, services stop and disks fill. docs/testing.md has more."""

import os
import random
import threading
import time
from collections import Counter
from contextlib import ExitStack, suppress
from functools import partial

import lance
import pytest

from tests.soak import faults, model
from tests.soak.clients import Clients, NoAnswer
from tests.support import disks, kafka
from tests.support.cluster import Services
from tests.support.s3_proxy import Proxy
from tests.support.server import Server, wait_until

SECONDS = float(os.environ.get("SOAK_SECONDS", 0))
SEED = int(os.environ.get("SOAK_SEED", 1))
RECOVERY_SECONDS = 300  # it only catches hangs
MAX_REST_SECONDS = 8
JOBS = ("import_file", "keep_up")
SETTINGS = {"TRUSTED_PROXIES": "127.0.0.1", "JOB_LEASE_SECONDS": 4, "LSM_CHECKPOINT_SECONDS": 10}
SETTINGS |= {"SQL_PROCESSES": 1, "JOB_CONCURRENCY": 2}  # each process takes seconds to start

pytestmark = [pytest.mark.local, pytest.mark.timeout(900 + 2 * SECONDS)]


class Soak:
    def __init__(self, server, cluster, storage_options=None):
        self._storage_options = storage_options
        self.server, self.clients, self.began = server, Clients(server, cluster), time.monotonic()
        self.findings, self.done, self.excused = [], Counter(), Counter()
        self._succeeded, self._last_trouble = {}, {}

    def _say(self, text):
        print(f"{time.monotonic() - self.began:6.1f} s  {text}", flush=True)

    def _work(self, one_round):
        name = one_round.__name__
        chance = random.Random(f"{SEED} {name}")
        while not self.clients.is_over:
            began = time.monotonic()
            try:
                one_round(chance)
                self._succeeded[name] = began
                self.done[name] += 1
            except NoAnswer as trouble:
                self._last_trouble[name] = trouble
                self.excused[name] += 1
            except Exception as error:
                if (finding := f"{name}: {error!r}"[:500]) not in self.findings:
                    self.findings.append(finding)
                    self._say(finding)
            # The slower a machine, the longer the rests, so that quick work does not crowd out jobs and restarts.
            rest = 0 if name in JOBS else min(2 * (time.monotonic() - began), MAX_REST_SECONDS)
            time.sleep(rest + chance.uniform(0.05, 0.4))

    def _await_recovery(self):
        """Every kind of work succeeds again, in a round that begins from now on."""
        now = time.monotonic()

        def stuck():
            names = (each.__name__ for each in self.clients.rounds)
            return {name: self._last_trouble.get(name) for name in names if self._succeeded.get(name, 0) < now}

        with suppress(AssertionError):
            wait_until(lambda: self.findings or not stuck(), RECOVERY_SECONDS)
        assert self.findings == []
        assert stuck() == {}

    def run(self, waves):
        threads = [threading.Thread(target=self._work, args=[each], daemon=True) for each in self.clients.rounds]
        for thread in threads:
            thread.start()
        try:
            self._await_recovery()
            for wave in waves:
                for name, fault, seconds in wave:
                    self._say(f"{name} ({seconds:.1f} s)")
                    with fault():
                        time.sleep(seconds)
                self._await_recovery()
        finally:
            self.clients.is_over = True
            for thread in threads:
                thread.join()
            self._say(f"rounds done: {dict(self.done)}\nwithout an answer: {dict(self.excused)}")
        assert self.findings == []
        self._check_the_end()

    def _check_the_end(self):
        clients, admin = self.clients, self.server.admin
        wait_until(self.server.is_ready)
        wait_until(lambda: not any(admin.get("jobs", state=each)["results"] for each in ("queued", "running")), 180)
        assert set(clients.jobs) <= {job["id"] for job in admin.list_all("jobs")}
        audited = {record["address"] for record in admin.list_all("audit", user=clients.analyst.name)}
        assert clients.served
        assert [label for label in clients.served if label not in audited] == []
        assert admin.get("sinks/sink")["dead_letters"] == 0
        admin.delete("tables/fresh/lsm", 204)  # which drains it
        for table in clients.ledgers:
            clients.check(table, admin, clients.by_query)
            clients.check(table, admin, self._by_pylance)

    def _by_pylance(self, table, _):
        dataset = lance.dataset(str(self.server.location(table)), storage_options=self._storage_options)
        dataset.validate()
        return dataset.to_table(columns=model.SCHEMA.names)


def waves(server, outages):
    """A wave's faults follow each other with no time to recover. The short run has each fault once, in one wave."""
    chance, kills, began = random.Random(SEED), faults.of_processes(server), time.monotonic()
    outages = outages | {"refuse audit records": partial(faults.audit_refused, server)}
    if not SECONDS:
        brief = [(name, fault, 1.5) for name, fault in chance.sample(list(outages.items()), len(outages))]
        yield brief + [(name, fault, chance.uniform(0.05, 0.2)) for name, fault in kills.items()]
        return
    every = kills | outages | {"kill supervisor": partial(faults.supervisor_killed, server)}
    if only := os.environ.get("SOAK_ONLY"):
        every = {name: fault for name, fault in every.items() if any(word in name for word in only.split(","))}
    while every and time.monotonic() - began < SECONDS:
        names = chance.sample(list(every), len(every))
        while names:
            size = chance.randint(1, 3)
            wave, names = names[:size], names[size:]
            yield [(name, every[name], chance.uniform(2, 12) if name in outages else chance.random()) for name in wave]


class OwnServer(Server):
    cluster = None

    def __enter__(self):
        try:
            return self.start()
        except AssertionError as error:  # a SeaweedFS that has just started can stall on the server's first write
            if "store does not answer" not in str(error):
                raise
        return self.start()


def full_disks(held, **folders):
    mounted = {name: folder for name, folder in folders.items() if held.enter_context(faults.small_disk(folder))}
    return {f"fill the {name}'s disk": partial(faults.full, folder) for name, folder in mounted.items()}


def one_machine(folder, held, request):
    server = OwnServer(folder, **SETTINGS)
    return server, full_disks(held, home=server.home, root=server.root), None


def one_machine_that_loses_power(folder, held, request):
    disk = held.enter_context(disks.Disk(folder / "disk"))
    server = OwnServer(disk.folder, **SETTINGS)
    cuts = {"cut the power": disks.NOTHING, "cut the power after the journal": disks.JOURNAL}
    return server, {name: partial(faults.power_cut, server, disk, survives) for name, survives in cuts.items()}, None


def postgresql_redis_and_s3(folder, held, request):
    s3 = request.getfixturevalue("s3")
    own, proxy = held.enter_context(Services(folder)), held.enter_context(Proxy(s3))
    own.s3 = s3  # the others are stopped, which no other test may notice
    server = OwnServer(folder, **SETTINGS | own.new_settings() | {"S3_ENDPOINT": proxy.store.endpoint})
    server.root = own.new_root()
    stops = {f"stop {name}": partial(faults.stopped, getattr(own, name)) for name in ("postgres", "redis")}
    return server, full_disks(held, home=server.home) | faults.of_store(s3, proxy) | stops, s3.storage_options


@pytest.mark.parametrize(
    "set_up", [one_machine, one_machine_that_loses_power] * bool(SECONDS) + [postgresql_redis_and_s3]
)
def test_nothing_is_lost_doubled_or_leaked_and_the_server_recovers_by_itself(set_up, tmp_path, request):
    with ExitStack() as held:
        server, outages, storage_options = set_up(tmp_path, held, request)
        soak = Soak(held.enter_context(server), held.enter_context(kafka.kafka()), storage_options)
        soak.run(waves(server, outages))
