import re
from pathlib import Path

import pytest
from django.core.management import call_command

from lancegate.core.actions import Action

PROJECT = Path(__file__).parents[2]
MANUAL = "".join(page.read_text() for page in (PROJECT / "docs").rglob("*.md"))


def test_every_setting_and_action_is_documented():
    source = "".join(module.read_text() for module in (PROJECT / "gateway/lancegate/site/settings").glob("*.py"))
    settings = [f"LANCEGATE_{name}" for name in re.findall(r'env\.\w+\(\s*"(\w+)"', source)]
    assert settings
    assert [name for name in [*settings, *Action] if f"`{name}`" not in MANUAL] == []


def test_the_readme_lists_every_page():
    readme = (PROJECT / "README.md").read_text()
    assert [
        page.name for page in (PROJECT / "docs").rglob("*.md") if str(page.relative_to(PROJECT)) not in readme
    ] == []


@pytest.mark.django_db
def test_the_migrations_match_the_models():
    call_command("makemigrations", check=True, dry_run=True)


def test_the_openapi_document_is_valid(tmp_path):
    call_command("spectacular", validate=True, fail_on_warn=True, file=tmp_path / "openapi.yaml")
