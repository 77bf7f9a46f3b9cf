"""Two writers that take buckets from each other, held against a model of what they acknowledged."""

import random
from contextlib import suppress

import lance
import pytest

from lancegate.core.errors import Unavailable
from lancegate.core.write_specs import Sharding, WriteSpec
from tests.support.lsm import LocalTable, keyed, notes


def test_a_fenced_write_is_refused_and_not_applied_even_after_collection(root):
    table = LocalTable(root / "t", keyed([0]), WriteSpec(Sharding.UNSHARDED))
    first, second = table.owner(), table.owner()
    first.put(keyed([1], "first"))
    second.put(keyed([2], "second"))
    second.seal()
    table.compact()
    table.collect()
    with pytest.raises(Unavailable, match="Another writer"):
        first.put(keyed([3], "lost"))
    first.put(keyed([4], "retried"))
    assert notes(table.read()) == {0: "old", 1: "first", 2: "second", 4: "retried"}
    first.close()


@pytest.mark.parametrize("seed", [1, 2])
def test_no_acknowledged_write_is_lost_between_rival_writers(root, seed):
    numbers = random.Random(seed)
    table = LocalTable(root / "t", keyed(range(10)), WriteSpec(Sharding.BUCKET, "id", 2))
    reader, owners = LocalTable(table.path), [table.owner(), table.owner()]
    model, refusals = notes(table.read()), 0
    for step in range(70):
        owner = numbers.choice(owners)
        owner.follow(table.memwal)
        action = numbers.choices(["put", "seal", "compact", "collect"], [6, 1, 1, 1])[0]
        if action == "put":
            key = numbers.randrange(20)
            try:
                owner.put(keyed([key], f"step {step}"))
                model[key] = f"step {step}"
            except Unavailable:
                refusals += 1
        else:
            with suppress(Unavailable):
                {"seal": owner.seal, "compact": table.compact, "collect": table.collect}[action]()
        assert notes(reader.read()) == model, step
    assert refusals > 3
    table.owner().seal()
    table.compact()
    assert notes(lance.dataset(table.path).to_table()) == model
    for owner in owners:
        owner.close()
