import threading

from django.db import InterfaceError, OperationalError

from lancegate.core.processes import repeating


def test_a_background_thread_outlives_any_error():
    failures, has_worked = [RuntimeError(), InterfaceError(), OperationalError()], threading.Event()

    def work():
        if failures:
            raise failures.pop()
        has_worked.set()
        threading.Event().wait()  # which parks the thread

    repeating.start("counts", work, 0)
    assert has_worked.wait(60)
