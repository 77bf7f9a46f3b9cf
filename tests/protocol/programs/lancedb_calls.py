"""Makes each call in the manual's table with whichever lancedb is installed, and prints how each went, as JSON.

Arguments: sync or async, the server's URL, its Flight URL, a key, and the names of a table of articles and of clips.
"""

import asyncio
import datetime as dt
import inspect
import json
import os
import sys
import traceback
import uuid

import lancedb
import pyarrow as pa
from lancedb.index import BTree
from lancedb.query import PhraseQuery

mode, url, flight, key, articles, clips = sys.argv[1:]
IS_ASYNC = mode == "async"
PROBE = [0.5] * 8
CALLS = {}


async def done(value):
    return await value if inspect.isawaitable(value) else value


def call(label):
    return lambda function: CALLS.setdefault(label, function)


def fresh():
    return f"t_{uuid.uuid4().hex[:8]}"


def rows(*ids):
    return pa.table({"id": ids, "text": [f"row {number}" for number in ids]})


async def new_table(db):
    return await done(db.create_table(fresh(), rows(1, 2, 3)))


def scan(table):
    return table.query() if IS_ASYNC else table.search()


async def column(query, name="id"):
    return (await done(query.to_arrow()))[name].to_pylist()


async def ids(table):
    return sorted(await column(scan(table)))


async def names_in(listing, attribute):
    listing = await done(listing)
    return [name async for name in listing] if hasattr(listing, "__aiter__") else list(getattr(listing, attribute))


@call("Create, open, rename and drop tables")
async def lifecycle(db):
    table, name = await new_table(db), fresh()
    await done(db.rename_table(table.name, name))
    db = await connect()  # 0.38 keeps the old handle under the new name
    assert await ids(await done(db.open_table(name))) == [1, 2, 3]
    await done(db.drop_table(name))


@call("Namespaces and listings")
async def namespaces(db):
    space = [fresh()]
    await done(db.create_namespace(space))
    await done(db.create_namespace([*space, "inner"]))
    await done(db.create_table("t", rows(1), namespace_path=space))
    assert await names_in(db.list_namespaces(space), "namespaces") == ["inner"]
    assert await names_in(db.list_tables(space), "tables") == ["t"]
    await done(db.drop_namespace(space, behavior="cascade"))


@call("Add, update, delete and merge")
async def writes(db):
    table = await new_table(db)
    await done(table.add(rows(4)))
    values = {"updates" if IS_ASYNC else "values": {"id": 9}}
    assert (await done(table.update(where="id = 1", **values))).rows_updated == 1
    await done(table.delete("id = 2"))
    await done(table.merge_insert("id").when_matched_update_all().when_not_matched_insert_all().execute(rows(4, 5)))
    assert await ids(table) == [3, 4, 5, 9]
    await done(table.add(rows(7), mode="overwrite"))
    assert await ids(table) == [7]


@call("Add, alter and drop columns")
async def columns(db):
    table = await new_table(db)
    await done(table.add_columns({"twice": "id * 2"}))
    await done(table.alter_columns({"path": "twice", "rename": "double"}))
    await done(table.drop_columns(["text"]))
    assert await done(scan(table).limit(1).to_list()) == [{"id": 1, "double": 2}]


@call("Scan, count and stats")
async def scans(db):
    table = await done(db.open_table(articles))
    assert await column(scan(table).where("id > 4").select({"id": "id * 2"}).offset(1).limit(2)) == [12, 14]
    assert await column(table.take_offsets([3])) == [3]
    assert (await done(table.count_rows("id < 7")), (await done(table.stats()))["num_rows"]) == (7, 320)


@call("Vector search")
async def vectors(db):
    query = await done((await done(db.open_table(articles))).search(PROBE))
    assert sorted(await column(query.where("id < 3").nprobes(3).refine_factor(2))) == [0, 1, 2]


@call("Text search")
async def text(db):
    table = await done(db.open_table(articles))
    assert await column(await done(table.search("secret8", query_type="fts"))) == [8]
    phrases = await column(await done(table.search(PhraseQuery("river stone", "body"), query_type="fts")), "body")
    assert phrases
    assert all("river stone" in body for body in phrases)


@call("Hybrid search")
async def hybrid(db):
    table = await done(db.open_table(articles))
    if IS_ASYNC:
        query = table.query().nearest_to(PROBE).nearest_to_text("secret8")
    else:
        query = table.search(query_type="hybrid").vector(PROBE).text("secret8")
    assert 8 in await column(query.limit(3))


@call("Explain and analyze")
async def plans(db):
    query = scan(await done(db.open_table(articles))).where("id = 1")
    assert "LanceRead" in await done(query.explain_plan())
    assert "metrics" in await done(query.analyze_plan())


@call("Indexes")
async def indexes(db):
    table = await new_table(db)
    await done(table.create_index("id", config=BTree(), wait_timeout=dt.timedelta(seconds=200)))
    assert [index.name for index in await done(table.list_indices())] == ["id_idx"]
    assert (await done(table.index_stats("id_idx"))).num_indexed_rows == 3
    await done(table.drop_index("id_idx"))


@call("Versions, tags and restore")
async def versions(db):
    table = await new_table(db)
    await done(table.add(rows(4)))
    await done(table.tags.create("first", 1))
    assert list(await done(table.tags.list())) == ["first"]
    await done(table.checkout("first"))
    await done(table.restore())
    assert (await ids(table), len(await done(table.list_versions()))) == ([1, 2, 3], 3)


@call("Branches")
async def branches(db):
    table = await new_table(db)
    branch = await done(table.branches.create("dev"))
    await done(branch.add(rows(4)))
    assert (await ids(table), await ids(branch)) == ([1, 2, 3], [1, 2, 3, 4])
    assert list(await done(table.branches.list())) == ["dev"]
    await done(table.branches.delete("dev"))


@call("Fetch blobs")
async def blobs(db):
    table = await done(db.open_table(clips))
    assert (await done(table.fetch_blobs("media", [0, 1, 2]))).to_pylist() == [b"AA", None, b""]
    files = await done(table.fetch_blob_files("media", [0, 1, 2]))
    assert [file and await asyncio.to_thread(file.read) for file in files] == [b"AA", None, b""]


async def connect():
    addresses = {"api_key": key, "host_override": url}
    if "sql_host_override" in inspect.signature(lancedb.connect).parameters:  # older clients have no Flight
        addresses["sql_host_override"] = flight
    return await done((lancedb.connect_async if IS_ASYNC else lancedb.connect)("db://lance", **addresses))


async def main():
    db, outcomes = await connect(), {}
    for label, function in CALLS.items():
        try:
            await function(db)
            outcomes[label] = "yes"
        except Exception:
            outcomes[label] = traceback.format_exc(limit=2)
    print(json.dumps(outcomes), flush=True)


asyncio.run(main())
os._exit(0)  # lancedb 0.38 sometimes crashes while the interpreter shuts down
