"""Uploading files and importing them."""

from urllib.parse import quote

from tests.support.jobs import ended, submit_job


def upload(person, table, files):
    """``files`` goes from a name to its text or bytes. Gives the upload's id."""
    upload_id = person.post("uploads", table=table)["id"]
    for name, content in files.items():
        reply = person.http.put(f"/api/v1/uploads/{upload_id}/files/{quote(name)}", content=content)
        assert reply.status_code == 201, reply.text
    return upload_id


def import_files(person, table, files, **options):
    """The job, however it ended."""
    return ended(person, submit_job(person, "import", table, upload=upload(person, table, files), **options))


def put_blob(person, table, content, key=None, headers=None, **query):
    keyed = {} if key is None else {"key_column": "id", "key_value": key}
    query = {"table": table, "column": "media"} | keyed | query
    return person.http.put("/admin/lance/blob", params=query, content=content, headers=headers)
