from prometheus_client.parser import text_string_to_metric_families

from tests.support.data import clips
from tests.support.server import wait_until


def totals(admin):
    periods = admin.list_all("activity")
    return sum(period["bytes_served"] for period in periods), sum(period["denials"] for period in periods)


def test_bytes_served_and_denials_are_counted(server, admin, stranger):
    table, (size, denials) = server.put(clips([bytes(1000), bytes(400_000)])), totals(admin)
    assert [len(admin.blob(table, key).content) for key in (0, 1)] == [1000, 400_000]
    assert [stranger.blob(table, 0).status_code for _ in range(3)] == [403] * 3
    wait_until(lambda: totals(admin) == (size + 401_000, denials + 3))

    text = admin.http.get("/api/v1/metrics", headers={"accept": "text/plain"}).text
    samples = {family.name: family.samples for family in text_string_to_metric_families(text)}
    assert samples["lancegate_blob_bytes"][0].value >= 401_000
    assert {"way_in": "blob", "outcome": "denied"} in [each.labels for each in samples["lancegate_recent_decisions"]]
    for route in ("activity", "metrics"):
        stranger.get(route, 403)
