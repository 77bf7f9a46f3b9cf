"""What the tests of bad input share. ``FUZZ=N`` makes each try N times as much, and ``FUZZ_SEED`` other cases."""

import os

import hypothesis

SCALE = int(os.environ.get("FUZZ", "1"))
SEED = int(os.environ.get("FUZZ_SEED", "0"))

# None of these names a host, or a path outside the test's own folders.
BAD_TEXTS = [
    *("", "a\0b", "a\r\n/b", "..", "'\"%*", "\u202e\U0001f600\u00b2", "x" * 160, "x" * 260, "\u20ac" * 140),
    "".join(f"{n**5 * 7919:x}"[-6:] for n in range(900)),  # too long for PostgreSQL to index, even compressed
]
BAD_NUMBERS = [0, -1, 2**31 - 1, 2**63 - 1, 2**64, 10**400, 1e300]
BAD_TIMES = ["0001-01-01T00:00:00+14:00", "9999-12-31T23:59:59-14:00"]


def bad_values(value, *, as_text):
    """What to send in the place of this value. ``as_text`` is for an address or a form."""
    if isinstance(value, dict):
        return [None, [], {}, value | {"a\0": "b"}, value | {BAD_TEXTS[-1]: "b"}]
    if isinstance(value, list):
        return [None, {}, [], value * 2]
    if isinstance(value, bool) or value in ("true", "false"):
        return ["x"]
    if isinstance(value, int | float):
        return [*BAD_NUMBERS, None, "\u00b2"]
    if value.isdigit():
        return [*map(str, BAD_NUMBERS), "9" * 5000, "\u00b2", "a\0b"]
    return [*BAD_TEXTS, *(BAD_TIMES if value.endswith(":00Z") else []), *([] if as_text else [None, 2**64, [[1]]])]


def examples(count):
    """For a Hypothesis test."""

    def decorate(test):
        return hypothesis.seed(SEED)(hypothesis.settings(max_examples=count * SCALE)(test))

    return decorate
