"""The server sizes itself by what its container allows."""

import pytest

from lancegate.core.processes import machine
from lancegate.site.commands.web import default_workers

GIB = 2**30


def test_a_containers_limits_count_and_max_is_no_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(machine, "CGROUP", tmp_path)
    whole = machine.cores(), machine.memory_bytes()
    for cpu, memory, expected in (("50000 100000", "1000", (1, 1000)), ("max 100000", "max", whole)):
        (tmp_path / "cpu.max").write_text(cpu)
        (tmp_path / "memory.max").write_text(memory)
        assert (machine.cores(), machine.memory_bytes()) == expected


@pytest.mark.parametrize(("cores", "gib", "workers"), [(1, 1, 1), (2, 64, 1), (8, 64, 4), (8, 13, 2), (96, 512, 8)])
def test_web_processes_go_by_the_scarcer_of_cores_and_memory(monkeypatch, cores, gib, workers):
    monkeypatch.delenv("LANCEGATE_DATABASE_URL", raising=False)
    monkeypatch.setattr(machine, "cores", lambda: cores)
    monkeypatch.setattr(machine, "memory_bytes", lambda: gib * GIB)
    assert default_workers() == workers
