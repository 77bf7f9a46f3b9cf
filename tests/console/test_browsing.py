import re

import pyarrow as pa
from playwright.sync_api import expect

from tests.support.data import clips, customers, sound
from tests.support.server import Person, fresh_name


def test_the_demo_can_be_browsed_and_its_video_plays(demo_server, visit):
    page = visit(demo_server)
    page.goto("/catalog")
    expect(page.get_by_role("row", name=re.compile("films"))).to_contain_text("17,472")
    page.get_by_role("link", name="photos").click()
    page.get_by_role("link", name="Gallery").click()
    expect(page.locator(".gallery img").first).to_have_js_property("naturalWidth", 512)

    page.goto("/tables/demo.public.videos")
    page.get_by_role("link", name="Open row 1").click()
    video = page.get_by_role("dialog").locator("video")
    video.evaluate("video => { video.muted = true; video.currentTime = 4; return video.play() }")
    video.evaluate(
        "video => new Promise(done => video.addEventListener('timeupdate', () => video.currentTime > 4.2 && done()))"
    )
    assert page.problems == []

    cell = {"table": "demo.public.videos", "column": "video", "key_column": "id", "key_value": "1"}
    by_cookie = page.request.get("/admin/lance/blob", params=cell, headers={"range": "bytes=0-1"})
    by_link = demo_server.nobody.http.get(
        demo_server.admin.post("blob-links", **cell)["url"], headers={"range": "bytes=0-1"}
    )
    assert (by_cookie.status, len(by_cookie.body()), by_link.status_code, len(by_link.content)) == (206, 2, 206, 2)
    for headers in (by_cookie.headers, by_link.headers):
        assert (headers["content-type"], headers["content-range"]) == (
            "video/mp4",
            f"bytes 0-1/{headers['x-blob-size']}",
        )


def test_the_demo_user_sees_a_filtered_and_masked_view(demo_server, visit):
    page = visit(demo_server, "analyst", re.search(r"analyst\n +password +(\S+)", demo_server.log.read_text())[1])
    page.goto("/tables/demo.public.films")
    for text in ("Filtered view", "2 masked columns", "of 226"):
        expect(page.get_by_text(text)).to_be_visible()
    expect(page.get_by_role("link", name="People")).to_have_count(0)


def test_rows_can_be_filtered_sorted_and_paged_and_back_works(server, visit):
    page = visit(server)
    page.goto(f"/tables/{server.put(customers(120))}")
    page.get_by_role("textbox", name="Filter").fill("tenent = 'north'")
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("tenent")
    expect(page.get_by_role("textbox", name="Filter")).to_have_value("tenent = 'north'")
    page.get_by_role("textbox", name="Filter").fill("tenant = 'north'")
    page.keyboard.press("Enter")
    page.get_by_role("link", name="Next").click()
    expect(page.get_by_label("Pages")).to_contain_text(re.compile(r"Rows 51.60\s+of 60"))
    page.go_back()
    page.get_by_role("link", name="id", exact=True).click()
    page.get_by_role("link", name="id ↑").click()
    expect(page.locator("tbody tr").first).to_contain_text("118")
    assert page.problems == []


def test_values_are_drawn_exactly(server, visit):
    rows = pa.table({"id": [2**53, 2**53 + 1, 3], "text": [None, "", "null"], "ratio": [float("nan"), None, 0.5]})
    page = visit(server)
    page.goto(f"/tables/{server.put(rows)}")
    expect(page.locator("td .number")).to_have_text(["9007199254740992", "9007199254740993", "3", "0.5"])
    expect(page.locator("td .special")).to_have_text(["null", "NaN", "empty", "null"])


def test_stored_markup_never_runs_and_sound_plays(server, visit):
    script = "<script>localStorage.setItem('marker', 'set')</script>"
    svg = f'<svg xmlns="http://www.w3.org/2000/svg" width="5" height="5">{script}</svg>'
    rows = clips([svg.encode(), f"<html>{script}</html>".encode(), sound()]).append_column("note", [[script] * 3])
    page = visit(server)
    page.goto(f"/tables/{server.put(rows)}")
    expect(page.locator("td img")).to_have_js_property("naturalWidth", 5)
    expect(page.get_by_role("cell", name=script)).to_have_count(3)
    assert (
        page.locator("audio").evaluate(
            "audio => { audio.muted = true; return audio.play().then(() => audio.duration) }"
        )
        == 1
    )
    for url in page.locator("[data-blob]").evaluate_all("all => all.slice(0, 2).map(each => each.dataset.blob)"):
        page.goto(url)
    page.goto("/catalog")
    assert page.evaluate("localStorage.getItem('marker')") is None


def test_an_admin_shares_one_tenants_rows_and_sees_the_access_in_the_log(server, visit):
    table, name = server.put(clips([b"north", b"south"])), fresh_name("colleague")
    page = visit(server)
    page.goto("/people/new-user")
    page.get_by_label("Name", exact=True).fill(name)
    page.get_by_label("Attribute", exact=True).fill("tenant")
    page.get_by_label("Value", exact=True).first.fill("north")
    page.get_by_role("button", name="Create").click()

    page.get_by_role("link", name="Give access").click()
    page.get_by_label("Name", exact=True).fill(name)
    page.get_by_label("Resources").fill(f"lance.public.{table}")
    page.get_by_label("Row filter").fill("tenent = ${user.tenant}")
    page.get_by_role("button", name="Save").click()
    expect(page.get_by_role("alert")).to_contain_text("tenent")
    page.get_by_label("Row filter").fill("tenant = ${user.tenant}")
    page.get_by_role("button", name="Save").click()
    expect(page.get_by_role("status")).to_contain_text("Saved")

    page.goto(f"/people/users/{name}")
    page.get_by_role("link", name="New key").click()
    page.get_by_role("button", name="Make the key").click()
    colleague = Person(server, name, page.locator("#secret").inner_text())
    assert [colleague.blob(table, key).status_code for key in (0, 1)] == [200, 404]

    page.goto(f"/audit?user={name}")
    expect(page.locator("tbody tr")).to_contain_text(["id = 1", "id = 0"])
    assert page.problems == []


def test_the_demo_has_searches_a_branch_a_finding_and_a_log(demo_server, visit):
    page = visit(demo_server)
    expect(page.get_by_role("row", name="demo.public.films")).to_contain_text("Optimize")

    def take(step):
        page.goto("/overview")
        page.get_by_role("link", name=step).click()

    take("Search by words")
    expect(page.get_by_role("cell", name="Seven Samurai")).to_be_visible()
    take("Search by picture")
    page.locator(".gallery img").first.click()
    with page.expect_download() as download:
        page.get_by_role("dialog").get_by_role("link", name="Download").click()
    assert download.value.suggested_filename == "astronaut.png"
    shown = page.request.get(page.get_by_role("dialog").locator("img").get_attribute("src")).headers
    assert shown["content-disposition"].startswith('inline; filename="astronaut.png"')
    assert shown["content-security-policy"] == "sandbox"
    take("Review a branch")
    page.get_by_role("link", name="Compare better-names").click()
    expect(page.locator("ins mark").first).to_have_text("the cat")
    take("Read the log")
    expect(page.get_by_role("row", name="data:DeleteTable")).to_contain_text("denied")
    assert page.problems == []
