"""Takes the manual's screenshots from the demo. Given a folder, it also takes one of every kind of page."""

import os
import re
import sys
import tempfile
from pathlib import Path

import django
from playwright.sync_api import sync_playwright

from tests.support import browser
from tests.support.server import Server
from tests.support.tour import tour

IMAGES = Path(__file__).with_name("images")
FILMS, PHOTOS = "/tables/demo.public.films", "/tables/demo.public.photos"


def take(page, file, path=None):
    if path:
        page.goto(path)
    page.wait_for_timeout(1500 if path else 300)
    page.screenshot(path=file)


os.environ["DJANGO_SETTINGS_MODULE"] = "tests.settings"
django.setup()
with tempfile.TemporaryDirectory() as folder, Server(folder, "--demo") as server, sync_playwright() as playwright:
    chromium, size = browser.launch(playwright), {"viewport": {"width": 1280, "height": 720}}
    admin = browser.sign_in(chromium, server, **size)
    take(admin, IMAGES / "gallery.png", f"{PHOTOS}/search?like_row=3&view=gallery&limit=8")
    password = re.search(r"analyst\n +password +(\S+)", server.log.read_text())[1]
    analyst = browser.sign_in(chromium, server, "analyst", password, color_scheme="dark", **size)
    columns = "".join(f"&column={name}" for name in ("title", "year", "director", "country", "box_office", "starring"))
    take(analyst, IMAGES / "filtered.png", f"{FILMS}?filter=year >= 1980{columns}")
    for target in sys.argv[1:]:
        for kind in tour(admin, f"{FILMS}/indexes", PHOTOS, f"{FILMS}/search?text=river"):
            take(admin, Path(target) / f"{kind}.png")
