"""Work whose answer grows, at one size and at ten times that. It should take at most ten times as long."""

import pyarrow as pa

from benchmarks._measure import median_ms
from tests.support import sql
from tests.support.server import Server

VERSIONS, COLUMNS, FILES = 300, 200, 200


def tagged_versions(server, count):
    dataset = server.dataset(name := server.put(pa.table({"id": [1]})))
    for number in range(count):
        dataset.update_config({"number": str(number)})
        dataset.tags.create(f"tag{number}", dataset.version)
    return name


def measure(server, factor):
    admin, long = server.admin, tagged_versions(server, VERSIONS * factor)
    wide = server.put(pa.table({f"c{number}": range(10) for number in range(COLUMNS * factor)}))
    remote = admin.connect().open_table(long)

    def upload(_):
        begun = admin.post("uploads", table="imported")
        for number in range(FILES * factor):
            admin.http.put(f"/api/v1/uploads/{begun['id']}/files/{number}.txt", content=b"a").raise_for_status()

    return {
        f"`SHOW VERSIONS`, {VERSIONS} tagged": median_ms(lambda _: sql.rows(admin, f"SHOW VERSIONS FROM {long}"), 3),
        "`list_versions` of the same": median_ms(lambda _: remote.list_versions(), 3),
        f"`SELECT *`, of {COLUMNS} columns": median_ms(lambda _: sql.rows(admin, f"SELECT * FROM {wide}"), 5),
        "the same with a `WHERE`": median_ms(lambda _: sql.rows(admin, f"SELECT * FROM {wide} WHERE c0 > 3"), 5),
        f"an upload of {FILES} files": median_ms(upload, 1),
    }


def run(folder):
    with Server(folder) as server:
        sql.rows(server.admin, "SELECT 1")
        small, large = measure(server, 1), measure(server, 10)
    print("| Work | Small | Ten times that | Ratio |\n|---|--:|--:|--:|")
    for label, one in small.items():
        print(f"| {label} | {one:,.0f} ms | {large[label]:,.0f} ms | {large[label] / one:.1f} |")
