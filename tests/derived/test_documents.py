"""The text that a document gives."""

from pathlib import Path

import pytest

from lancegate.core.errors import InvalidInput
from lancegate.engine.derived.documents import text_of
from tests.support.models import pdf

FRENCH = "Le café est très bon, et les élèves étaient déjà à côté de la fenêtre."


def test_each_page_of_the_manual_comes_back_as_it_was_written():
    """They are UTF-8, with much punctuation and few letters outside ASCII."""
    pages = [path.read_bytes() for path in (Path(__file__).parents[2] / "docs").rglob("*.md")]
    assert len(pages) > 10
    assert [page[:40] for page in pages if text_of(page, 60) != page.decode()] == []


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_text_is_read_in_the_encoding_that_it_was_saved_in(encoding):
    assert text_of(FRENCH.encode(encoding), 60) == FRENCH


def test_a_pdf_may_begin_with_blanks_and_a_text_may_speak_of_one():
    assert text_of(b"\xef\xbb\xbf\r\n" + pdf("river"), 60) == "river"
    assert text_of(b"It starts with %PDF-1.4", 60) == "It starts with %PDF-1.4"


def test_an_empty_file_has_no_text_and_a_picture_cannot_be_read():
    assert text_of(b"", 60) == ""
    with pytest.raises(InvalidInput, match="not plain text"):
        text_of(b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR", 60)
