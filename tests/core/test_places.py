"""No user takes every place, and nobody who waits is forgotten."""

from collections import Counter

from hypothesis import given
from hypothesis import strategies as st

from lancegate.core.processes.places import Places


def test_one_user_takes_half_and_a_newcomer_finds_a_place_at_once():
    places = Places(8)
    flood = [places.claim("flood") for _ in range(20)]
    assert sum(claim.done() for claim in flood) == 4
    assert places.claim("other").done()
    assert places.claim("third").done()


def test_a_freed_place_goes_to_whoever_holds_the_fewest():
    places = Places(1)
    first, second, other = places.claim("flood"), places.claim("flood"), places.claim("other")
    places.leave("flood", first)
    places.leave("flood", second)
    assert other.done()


def test_a_place_that_rests_lets_another_run_but_not_past_the_limit():
    places = Places(10)
    claims = [places.claim("user", most=2, most_active=1) for _ in range(3)]
    assert [claim.done() for claim in claims] == [True, False, False]
    places.rest("user", 1)
    places.rest("user", 1)
    assert [claim.done() for claim in claims] == [True, True, False]


@given(st.integers(1, 6), st.lists(st.sampled_from("abc") | st.integers(0, 50), max_size=60))
def test_places_are_never_overdrawn_and_every_claim_is_served_in_its_users_order(size, steps):
    places, live = Places(size), []
    for step in steps:
        if isinstance(step, str):
            live.append((step, places.claim(step)))
        elif live:
            places.leave(*live.pop(step % len(live)))
        held = Counter(user for user, claim in live if claim.done())
        assert held.total() <= size
        assert max(held.values(), default=0) <= (size + 1) // 2
        for name in "abc":
            given_so_far = [claim.done() for user, claim in live if user == name]
            assert given_so_far == sorted(given_so_far, reverse=True)
    while live:
        places.leave(*live.pop(next(number for number, (_, claim) in enumerate(live) if claim.done())))
