// As lancedb_calls.py, for Node. Arguments: the server's URL, a key, and the names of a table of articles and of clips.
import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import { createRequire } from "node:module";

const lancedb = createRequire(import.meta.url)("@lancedb/lancedb"); // unlike import, this looks in NODE_PATH
const [url, key, articlesName, clipsName] = process.argv.slice(2);
const db = await lancedb.connect("db://lance", { apiKey: key, hostOverride: url });
const articles = await db.openTable(articlesName);
const probe = Array(8).fill(0.5);

const fresh = () => `t_${randomUUID().slice(0, 8)}`;
const rows = (...ids) => ids.map((id) => ({ id, text: `row ${id}` }));
const newTable = () => db.createTable(fresh(), rows(1, 2, 3));
const idsOf = async (query) => (await query.toArray()).map((row) => Number(row.id)).sort((a, b) => a - b);
const holds = async (table, ids) => assert.deepEqual(await idsOf(table.query()), ids);

const calls = {
  async "Create, open, rename and drop tables"() {
    const name = fresh();
    await db.renameTable((await newTable()).name, name);
    await holds(await db.openTable(name), [1, 2, 3]);
    await db.dropTable(name);
  },
  async "Namespaces and listings"() {
    const space = [fresh()];
    await db.createNamespace(space);
    await db.createNamespace([...space, "inner"]);
    await db.createTable("t", rows(1), space);
    assert.deepEqual((await db.listNamespaces(space)).namespaces, ["inner"]);
    assert.deepEqual(await db.tableNames(space), ["t"]);
    await db.dropNamespace(space, { behavior: "cascade" });
  },
  async "Add, update, delete and merge"() {
    const table = await newTable();
    await table.add(rows(4));
    await table.update({ where: "id = 1", values: { id: 9 } });
    await table.delete("id = 2");
    await table.mergeInsert("id").whenMatchedUpdateAll().whenNotMatchedInsertAll().execute(rows(4, 5));
    await holds(table, [3, 4, 5, 9]);
  },
  async "Add, alter and drop columns"() {
    const table = await newTable();
    await table.addColumns([{ name: "twice", valueSql: "id * 2" }]);
    await table.alterColumns([{ path: "twice", rename: "double" }]);
    await table.dropColumns(["text"]);
    assert.deepEqual((await table.query().limit(1).toArray())[0].toJSON(), { id: 1, double: 2 });
  },
  async "Scan, count and stats"() {
    assert.deepEqual(await idsOf(articles.query().where("id > 4").offset(1).limit(2)), [6, 7]);
    assert.deepEqual([await articles.countRows("id < 7"), (await articles.stats()).numRows], [7, 320]);
  },
  async "Vector search"() {
    assert.deepEqual(await idsOf(articles.vectorSearch(probe).where("id < 3")), [0, 1, 2]);
  },
  async "Text search"() {
    assert.deepEqual(await idsOf(articles.query().fullTextSearch("secret8")), [8]);
  },
  async "Hybrid search"() {
    assert.ok((await idsOf(articles.query().nearestTo(probe).fullTextSearch("secret8").limit(3))).includes(8));
  },
  async "Explain and analyze"() {
    assert.match(await articles.query().explainPlan(), /LanceRead/);
    assert.match(await articles.query().analyzePlan(), /metrics/);
  },
  async Indexes() {
    const table = await newTable();
    await table.createIndex("id", { waitTimeoutSeconds: 200 });
    assert.deepEqual((await table.listIndices()).map((index) => index.name), ["id_idx"]);
    await table.dropIndex("id_idx");
  },
  async "Versions, tags and restore"() {
    const table = await newTable();
    await table.add(rows(4));
    await (await table.tags()).create("first", 1);
    await table.checkout("first");
    await table.restore();
    await holds(table, [1, 2, 3]);
    assert.equal((await table.listVersions()).length, 3);
  },
  async Branches() {
    const table = await newTable();
    const branch = await (await table.branches()).create("dev");
    await branch.add(rows(4));
    await holds(branch, [1, 2, 3, 4]);
    await holds(table, [1, 2, 3]);
  },
  async "Fetch blobs"() {
    const blobs = await (await db.openTable(clipsName)).fetchBlobs("media", [0n, 1n, 2n]);
    assert.deepEqual(blobs.map((blob) => blob && Buffer.from(blob).toString()), ["AA", null, ""]);
  },
};

const outcomes = {};
for (const [label, call] of Object.entries(calls)) outcomes[label] = await call().then(() => "yes", String);
console.log(JSON.stringify(outcomes));
