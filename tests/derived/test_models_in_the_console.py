from playwright.sync_api import expect

from lancegate_console.screens.reads.passages import passage
from tests.support.console import session
from tests.support.data import NORTH_ONLY, customers
from tests.support.models import Endpoint, vector_of
from tests.support.server import PASSWORD, grant


def test_a_passage_is_where_most_of_the_words_are_or_else_the_start():
    text = f"A river. {'Dry land. ' * 200}The Rivers carry a stone. {'Dry land. ' * 200}"
    assert [piece for piece, is_match in passage(text, "a river stone") if is_match] == ["Rivers", "stone"]
    assert passage(text, "?")[0][0].startswith("A river. Dry")


def test_from_a_new_model_to_a_search_by_meaning_and_a_failed_row(server, visit):
    bodies = ["a <b>river</b>", "a stone", "refused", "a cloud"]
    name, page = server.put(customers(4).append_column("body", [bodies])), visit(server)
    with Endpoint() as endpoint:
        page.goto("/models")
        page.get_by_role("link", name="Add an endpoint").click()
        for label, value in {"Name": endpoint.name, "URL": endpoint.url, "Model": "m", "API key": "sk-secret"}.items():
            page.get_by_label(label, exact=True).fill(value)
        page.get_by_role("button", name="Try it and add").click()
        expect(page.get_by_role("row", name=endpoint.name)).to_contain_text("Text is sent to 127.0.0.1")
        assert "sk-secret" not in page.content()

        page.goto(f"/tables/{name}/schema")
        page.get_by_role("link", name="Make searchable by meaning : body").click()
        page.get_by_label("Model").select_option(endpoint.name)
        page.get_by_label("Also build").uncheck()
        page.get_by_role("button", name="Make searchable").click()
        expect(page.locator("#computed")).to_contain_text("3 of 4")
        page.get_by_role("link", name="1 failed").click()
        expect(page.get_by_role("row", name="Row id 2")).to_contain_text("It will not do")

        page.get_by_role("link", name="Search", exact=True).click()
        page.get_by_label("Words, or a question").fill("which river")
        page.get_by_role("button", name="Search", exact=True).click()
        expect(page.locator("blockquote").first).to_have_text(bodies[0])
        expect(page.locator("blockquote mark")).to_have_text(["river"])

        page.goto(f"/tables/{name}/new-row")
        expect(page.get_by_label("meaning")).to_have_count(0)
        page.get_by_label("body").fill("amber")
        page.get_by_role("button", name="Add the row").click()
        expect(page.get_by_text("Added the row.")).to_be_visible()
        assert server.dataset(name).to_table()["meaning"][-1].as_py() == vector_of("amber")
        assert page.problems == []

        north = session(server, server.person(grant(name, **NORTH_ONLY), password=PASSWORD).name).http
        found = north.get(f"/tables/{name}/search", params={"text": "stone", "by": "both"}).text
        assert (found.count("<blockquote>"), "a stone" in found, "hybrid_search" in found) == (1, False, True)
        assert "1 of 2" in north.get(f"/tables/{name}/schema/computed").text
        assert [north.get(path).status_code for path in ("/models", f"/tables/{name}/schema/searchable")] == [403, 403]
