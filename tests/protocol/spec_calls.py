"""The calls in the manual's table, for the clients of the Namespace spec."""

import inspect

import lance_namespace_urllib3_client as spec
import pyarrow as pa

from tests.support.clients import PROBE, ipc_stream, rest_client
from tests.support.server import fresh_name, wait_until

CALLS = {}


class Rest:
    """``client(method, Request, id, **fields)``, where ``rows`` is the Arrow body."""

    def __init__(self, person):
        self.client, self.outer = rest_client(person), ["lance", "public"]

    def __call__(self, method, request, name, rows=None, /, **fields):
        body = [] if rows is None else [ipc_stream(rows)]
        return getattr(self.client, method)(request(id=[*self.outer, *name.split("/")], **fields), *body)


class Generated:
    """As ``Rest``. With ``as_java`` it names tables as the Java SDK does: a database header and a bare id."""

    def __init__(self, person, as_java=False):
        client = spec.ApiClient(spec.Configuration(host=person.server.url, api_key={"ApiKeyAuth": person.key}))
        if as_java:
            client.set_default_header("x-lancedb-database", "lance")
        self.apis, self.outer = (
            (spec.TableApi(client), spec.NamespaceApi(client)),
            [] if as_java else ["lance", "public"],
        )

    def __call__(self, method, request, name, rows=None, /, **fields):
        function = next(getattr(api, method) for api in self.apis if hasattr(api, method))
        parameters = inspect.signature(function).parameters
        arguments = {name: value for name, value in fields.items() if name in parameters}
        arguments |= {name: request(**fields) for name in parameters if name.endswith("_request")}
        arguments |= {} if rows is None else {"body": ipc_stream(rows)}
        return function("$".join([*self.outer, *name.split("/")]), **arguments)


def call(label):
    return lambda function: CALLS.setdefault(label, function)


def numbered(*ids):
    return pa.table({"id": ids, "text": [f"row {number}" for number in ids]})


def new_table(client):
    client("create_table", spec.CreateTableRequest, name := fresh_name(), numbered(1, 2, 3))
    return name


def query(client, name, **fields):
    answer = client("query_table", spec.QueryTableRequest, name, **{"k": 100, "vector": {}} | fields)
    return pa.ipc.open_file(getattr(answer, "data", answer)).read_all()


def ids(client, name, **fields):
    return sorted(query(client, name, **fields)["id"].to_pylist())


@call("Create, open, rename and drop tables")
def lifecycle(client, articles):
    client("rename_table", spec.RenameTableRequest, new_table(client), new_table_name=(name := fresh_name()))
    client("table_exists", spec.TableExistsRequest, name)
    described = client("describe_table", spec.DescribeTableRequest, name, load_detailed_metadata=True)
    assert [field.type.type for field in described.var_schema.fields] == ["int64", "utf8"]
    client("drop_table", spec.DropTableRequest, name)


@call("Namespaces and listings")
def namespaces(client, articles):
    space = fresh_name("n")
    for name in (space, f"{space}/inner"):
        client("create_namespace", spec.CreateNamespaceRequest, name)
    client("namespace_exists", spec.NamespaceExistsRequest, space)
    client("create_table", spec.CreateTableRequest, f"{space}/t", numbered(1))
    assert client("list_namespaces", spec.ListNamespacesRequest, space).namespaces == ["inner"]
    assert client("list_tables", spec.ListTablesRequest, space).tables == ["t"]
    client("drop_namespace", spec.DropNamespaceRequest, space, behavior="Cascade")


@call("Add, update, delete and merge")
def writes(client, articles):
    name, upsert = new_table(client), {"when_matched_update_all": True, "when_not_matched_insert_all": True}
    client("insert_into_table", spec.InsertIntoTableRequest, name, numbered(4))
    assert client("update_table", spec.UpdateTableRequest, name, predicate="id = 1", updates=[["id", "9"]]).updated_rows
    client("delete_from_table", spec.DeleteFromTableRequest, name, predicate="id = 2")
    client("merge_insert_into_table", spec.MergeInsertIntoTableRequest, name, numbered(4, 5), on=["id"], **upsert)
    assert ids(client, name) == [3, 4, 5, 9]


@call("Add, alter and drop columns")
def columns(client, articles):
    name, twice, renamed = new_table(client), {"name": "x", "expression": "id * 2"}, {"path": "x", "rename": "double"}
    client("alter_table_add_columns", spec.AlterTableAddColumnsRequest, name, new_columns=[twice])
    client("alter_table_alter_columns", spec.AlterTableAlterColumnsRequest, name, alterations=[renamed])
    client("alter_table_drop_columns", spec.AlterTableDropColumnsRequest, name, columns=["text"])
    assert query(client, name, k=1).to_pylist() == [{"id": 1, "double": 2}]


@call("Scan, count and stats")
def scans(client, articles):
    assert ids(client, articles, filter="id > 4", columns={"column_aliases": {"id": "id * 2"}}, k=2, offset=1) == [
        12,
        14,
    ]
    count = client("count_table_rows", spec.CountTableRowsRequest, articles, predicate="id < 7")
    assert count in (7, spec.CountTableRowsResponse(count=7))
    assert client("get_table_stats", spec.GetTableStatsRequest, articles).num_rows == 320


@call("Vector search")
def vectors(client, articles):
    assert ids(client, articles, vector={"single_vector": PROBE}, filter="id < 3", prefilter=True) == [0, 1, 2]
    assert query(client, articles, vector={"multi_vector": [PROBE] * 2}, k=1)["query_index"].to_pylist() == [0, 1]


@call("Text search")
def text(client, articles):
    assert ids(client, articles, full_text_query={"string_query": {"query": "secret8"}}) == [8]
    either = {"multi_match": {"match_queries": [{"terms": "secret8", "column": name} for name in ("body", "email")]}}
    assert ids(client, articles, full_text_query={"structured_query": {"query": either}}) == [8]


@call("Hybrid search")
def hybrid(client, articles):
    words = {"string_query": {"query": "secret8"}}
    assert 8 in ids(client, articles, vector={"single_vector": PROBE}, full_text_query=words, k=3)


@call("Explain and analyze")
def plans(client, articles):
    scan = {"k": 1, "vector": {}}
    assert "LanceRead" in str(
        client("explain_table_query_plan", spec.ExplainTableQueryPlanRequest, articles, query=scan)
    )
    assert "metrics" in str(client("analyze_table_query_plan", spec.AnalyzeTableQueryPlanRequest, articles, **scan))


@call("Indexes")
def indexes(client, articles):
    name = new_table(client)
    client("create_table_index", spec.CreateTableIndexRequest, name, column="id", index_type="BTREE")
    wait_until(lambda: client("list_table_indices", spec.ListTableIndicesRequest, name).indexes, 200)
    stats = client("describe_table_index_stats", spec.DescribeTableIndexStatsRequest, name, index_name="id_idx")
    assert stats.index_type == "BTREE"
    client("drop_table_index", spec.DropTableIndexRequest, name, index_name="id_idx")


@call("Versions, tags and restore")
def versions(client, articles):
    name = new_table(client)
    client("insert_into_table", spec.InsertIntoTableRequest, name, numbered(4))
    client("create_table_tag", spec.CreateTableTagRequest, name, tag="first", version=1)
    assert list(client("list_table_tags", spec.ListTableTagsRequest, name).tags) == ["first"]
    assert client("describe_table", spec.DescribeTableRequest, name, tag="first").version == 1
    client("restore_table", spec.RestoreTableRequest, name, version=1)
    assert len(client("list_table_versions", spec.ListTableVersionsRequest, name).versions) == 3
    assert (ids(client, name), ids(client, name, version=2)) == ([1, 2, 3], [1, 2, 3, 4])


@call("Branches")
def branches(client, articles):
    table = new_table(client)
    client("create_table_branch", spec.CreateTableBranchRequest, table, name="dev")
    client("insert_into_table", spec.InsertIntoTableRequest, table, numbered(4), branch="dev")
    assert (ids(client, table), ids(client, table, branch="dev")) == ([1, 2, 3], [1, 2, 3, 4])
    assert list(client("list_table_branches", spec.ListTableBranchesRequest, table).branches) == ["dev"]
