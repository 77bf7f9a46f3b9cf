from playwright.sync_api import expect

from tests.support.console import session
from tests.support.data import clips, picture
from tests.support.server import PASSWORD, fresh_name, grant, wait_until

DROP = """([name, text]) => {
  const dataTransfer = new DataTransfer();
  dataTransfer.items.add(new File([text], name));
  document.getElementById("drop").dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true }));
}"""


def test_a_dropped_file_is_previewed_corrected_and_imported(server, visit):
    page, table = visit(server), fresh_name()
    page.goto("/import?in=lance.public")
    page.evaluate(DROP, [f"{table}.csv", "id;day;note\n1;01/02/2024;<b>x</b>\n"])
    expect(page.get_by_label("Table", exact=True)).to_have_value(f"lance.public.{table}")
    page.get_by_role("button", name="Upload and preview").click()
    expect(page.get_by_role("alert")).to_contain_text("could have the day or the month first")
    page.get_by_label("Date order").select_option("dmy")
    page.get_by_label("Type of id").select_option("string")
    page.get_by_role("button", name="Update preview").click()
    expect(page.locator("tbody td")).to_have_text(["1", "2024-02-01", "<b>x</b>"])
    page.get_by_role("button", name="Create the table").click()
    expect(page.get_by_text("1 row was imported.")).to_be_visible()
    assert server.admin.rows(table) == [{"id": "1", "day": "2024-02-01", "note": "<b>x</b>"}]
    assert page.problems == []


def test_a_chosen_folder_becomes_a_table_of_its_files(server, visit, tmp_path):
    (folder := tmp_path / fresh_name() / "inner").mkdir(parents=True)
    (folder / "a #1.png").write_bytes(picture())
    page = visit(server)
    page.goto("/import")
    page.get_by_label("Choose a folder").set_input_files(folder.parent)
    page.get_by_role("button", name="Upload and preview").click()
    page.get_by_role("button", name="Create the table").click()
    expect(page.get_by_role("link", name="Open the table")).to_be_visible()
    assert (
        server.admin.blob(folder.parent.name, "inner/a #1.png", column="blob", key_column="name").content == picture()
    )


def test_a_file_that_is_chosen_before_the_pages_script_has_come_is_taken(server, visit):
    page, held = visit(server), []
    page.route("**/import*.js", lambda route: held.append(route))
    page.goto("/import", wait_until="commit")
    wait_until(lambda: page.evaluate("true") and held)  # Playwright hears of requests only during a call
    page.get_by_label("Choose files").set_input_files({"name": "early.csv", "mimeType": "text/csv", "buffer": b"a\n1"})
    held[0].continue_()
    expect(page.locator("#chosen")).to_have_text("early.csv")
    expect(page.get_by_role("button", name="Upload and preview")).to_be_enabled()
    assert page.problems == []


def test_dropped_files_add_rows_or_replace_a_cell(server, admin, visit):
    table, page = server.put(clips([b"old"])), visit(server)
    page.goto(f"/tables/{table}/upload")
    page.evaluate(DROP, ["a.txt", "added"])
    page.get_by_label("id", exact=True).fill("seven")
    page.get_by_role("button", name="Upload").click()
    expect(page.locator("tbody [role=status]")).to_contain_text("'seven' does not fit")
    page.get_by_label("id", exact=True).fill("7")
    page.get_by_role("button", name="Upload").click()
    expect(page.get_by_text("Stored in version 2")).to_be_visible()
    page.goto(f"/tables/{table}/upload?column=media&key_column=id&key_value=0")
    page.evaluate(DROP, ["b.txt", "replaced"])
    page.get_by_role("button", name="Replace").click()
    expect(page.get_by_text("Stored in version 3")).to_be_visible()
    assert [admin.blob(table, key).text for key in (0, 7)] == ["replaced", "added"]


def test_a_reader_has_no_upload_page_and_a_cookie_alone_uploads_nothing(server):
    table = server.put(clips([b"old"]))
    reader = session(server, server.person(grant(table), password=PASSWORD).name)
    assert reader.http.get(f"/tables/{table}/upload").status_code == 403
    reply = session(server).http.put("/admin/lance/blob", params={"table": table, "column": "media"}, content=b"x")
    assert (reply.status_code, "CSRF" in reply.text) == (403, True)
