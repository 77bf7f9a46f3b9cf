import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from lancegate.core.errors import Throttled
from lancegate.core.processes import locks


@pytest.fixture(autouse=True)
def home(settings, tmp_path):
    settings.HOME = tmp_path
    return tmp_path


def test_a_lock_has_one_holder_while_its_file_comes_and_goes(home):
    inside = []

    def holders_seen(_):
        with locks.hold("shared"):
            inside.append(None)
            time.sleep(0)
            seen = len(inside)
            inside.pop()
        return seen

    with ThreadPoolExecutor(8) as pool:
        assert set(pool.map(holders_seen, range(3000))) == {1}
    assert not list((home / "locks").iterdir())


def test_giving_up_on_a_lock_leaves_it_with_its_holder():
    with locks.hold("shared"):
        for _ in range(2):
            with pytest.raises(Throttled), locks.hold("shared", wait_seconds=0):
                pass
