import io

from PIL import Image

from tests.support.data import NORTH_ONLY, clips, picture
from tests.support.imports import put_blob
from tests.support.server import grant


def thumbnail(person, table, key, headers=None, **query):
    query = {"table": table, "column": "media", "key_column": "id", "key_value": key} | query
    return person.http.get("/admin/lance/thumbnail", params=query, headers=headers)


def opened(reply):
    assert reply.status_code == 200, reply.text
    return Image.open(io.BytesIO(reply.content))


def saved(image, format, **options):
    image.save(file := io.BytesIO(), format, **options)
    return file.getvalue()


def test_a_thumbnail_is_small_and_follows_its_blob(server, admin):
    table = server.put(clips([picture(2000, 1000)]))
    first = thumbnail(admin, table, 0)
    assert (opened(first).size, opened(thumbnail(admin, table, 0, size=128)).size) == ((512, 256), (128, 64))
    assert (first.headers["content-security-policy"], first.headers["cache-control"]) == (
        "sandbox",
        "private, no-cache",
    )
    known = {"if-none-match": first.headers["etag"]}
    assert thumbnail(admin, table, 0, known).status_code == 304
    put_blob(admin, table, picture(8, 6), 0)
    assert opened(thumbnail(admin, table, 0, known)).size == (8, 6)
    assert opened(thumbnail(admin, table, 0, version=1)).size == (512, 256)


def test_a_cached_thumbnail_is_served_under_the_same_checks_as_its_blob(server, admin, stranger):
    table = server.put(clips([picture(), picture(9, 9)]))
    north, masked = (server.person(grant(table, **rule)) for rule in (NORTH_ONLY, {"masks": {"media": "null"}}))
    known = {"if-none-match": thumbnail(admin, table, 1).headers["etag"]}
    statuses = [thumbnail(person, table, 1, known).status_code for person in (north, masked, stranger, server.nobody)]
    assert statuses == [404, 403, 403, 401]
    assert opened(thumbnail(north, table, 0)).size == (8, 6)
    assert "blob media where id = 0" in [record["detail"] for record in admin.list_all("audit", user=north.name)]
    admin.delete(f"policies/{north.name}")
    assert thumbnail(north, table, 0).status_code == 403


def test_pictures_come_out_upright_and_in_their_own_shades(server, admin):
    (exif := Image.Exif())[0x0112] = 6
    turned, deep = saved(Image.new("RGB", (40, 20)), "JPEG", exif=exif), saved(Image.new("I;16", (8, 8), 2**15), "PNG")
    table = server.put(clips([turned, deep]))
    assert opened(thumbnail(admin, table, 0)).size == (20, 40)
    assert 120 < opened(thumbnail(admin, table, 1)).getpixel((0, 0))[0] < 135


def test_what_has_no_thumbnail_says_why(server, admin):
    causes = {
        "MAX_THUMBNAIL_PIXELS": saved(Image.new("1", (9000, 9000)), "PNG"),
        "damaged": picture(400, 400)[:100],
        "image/svg+xml": b"<svg ></svg>",
    }
    table = server.put(clips([*causes.values(), None]))
    for key, cause in enumerate(causes):
        reply = thumbnail(admin, table, key)
        assert (reply.status_code, cause in reply.json()["error"]) == (415, True), reply.text
    assert thumbnail(admin, table, 3).status_code == 204
