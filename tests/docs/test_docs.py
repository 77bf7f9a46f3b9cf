"""The manual's lists agree with the code, and its links lead somewhere."""

import ast
import re

import click
import pytest
from django.core.management import call_command

from lancegate.core.actions import Action
from lancegate.site.cli import main
from tests.support.manual import BLOCK, DOCS, PAGES, PROJECT

SOURCE = PROJECT / "gateway/lancegate"
MANUAL = [page for page in PAGES if page.name != "CHANGELOG.md"]  # which may name what is gone
SETTING_ROW = re.compile(r"^\| `LANCEGATE_(\w+)` \|(.*?)\|", re.MULTILINE)
LISTED_SETTINGS = SETTING_ROW.findall((DOCS / "reference/settings.md").read_text())
UNITS = {"MIB": 2**20, "GIB": 2**30}


def settings_in_code():
    """Each setting's name without its prefix, and its default if that is a number."""
    text = "".join(module.read_text() for module in SOURCE.rglob("*.py"))
    found = dict.fromkeys([*re.findall(r'"LANCEGATE_(\w*[A-Z])"', text), "ADMIN_PASSWORD", "ADMIN_KEY"])
    for module in SOURCE.glob("site/settings/*.py"):
        for node in ast.walk(ast.parse(module.read_text())):
            reader = ast.unparse(node.func) if isinstance(node, ast.Call) else ""
            if reader in ("env.int", "env.float"):
                found[node.args[0].value] = eval(ast.unparse(node.args[1]), dict(UNITS))
            elif re.fullmatch(r"secret|env\.(str|bool|list)", reader):
                found[node.args[0].value] = None
    del found["RUNS_EVERY_ROLE"]  # the supervisor's signal to its own children
    return found


def number(cell):
    digits, *unit = cell.replace(",", "").split()
    return float(digits) * (UNITS[unit[0].upper()] if unit else 1)


def commands_in_code(command=main, path="lancegate"):
    """Each command's usage, and its flags."""
    if isinstance(command, click.Group):
        for name, each in command.commands.items():
            yield from commands_in_code(each, f"{path} {name}")
        return
    context = click.Context(command)
    arguments = [each.make_metavar(context) for each in command.params if isinstance(each, click.Argument)]
    options = [each for each in command.params if isinstance(each, click.Option) and not each.hidden]
    yield " ".join([path, *arguments]), {flag for option in options for flag in option.opts + option.secondary_opts}


def listed_commands():
    for section in (DOCS / "reference/commands.md").read_text().split("\n## "):
        common = {"--url", "--key"} if "also takes `--url` and `--key`" in section else set()
        for usage, flags in re.findall(r"^\| `(lancegate .*?)` \|.*\|(.*)\|$", section, re.MULTILINE):
            yield usage, common | set(re.findall(r"`(.*?)`", flags))


def prose(page):
    return BLOCK.sub("", page.read_text())


def links(page):
    """The file and the anchor of each relative link."""
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", re.sub(r"`.*?`", "", prose(page))):
        yield (page.parent / target).resolve() if target else page.resolve(), anchor


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def test_the_list_of_settings_has_each_of_the_codes_once_and_no_other():
    assert sorted(name for name, _ in LISTED_SETTINGS) == sorted(settings_in_code())


def test_the_listed_defaults_are_the_codes():
    defaults = {name: value for name, value in settings_in_code().items() if value is not None}
    assert len(defaults) > 50
    assert {name: number(cell) for name, cell in LISTED_SETTINGS if name in defaults} == defaults


def test_no_other_page_lists_settings_or_names_an_unknown_one():
    assert [page.name for page in MANUAL if SETTING_ROW.search(page.read_text())] == ["settings.md"]
    named = {name for page in MANUAL for name in re.findall(r"LANCEGATE_(\w*[A-Z])\b", page.read_text())}
    assert named - dict(LISTED_SETTINGS).keys() == set()


def test_the_list_of_commands_has_each_of_the_codes_with_its_options_and_no_other():
    assert sorted(listed_commands()) == sorted(commands_in_code())


def test_every_action_is_documented():
    page = (DOCS / "reference/permissions.md").read_text()
    assert [action for action in Action if f"`{action}`" not in page] == []


def test_every_relative_link_and_anchor_resolves():
    broken = [
        f"{page.name}: {target}#{anchor}"
        for page in PAGES
        for target, anchor in links(page)
        if not target.exists() or (anchor and anchor not in anchors(target))
    ]
    assert not broken, "\n".join(broken)


def test_the_index_lists_every_page():
    index = DOCS / "README.md"
    unlisted = {page.resolve() for page in DOCS.rglob("*.md")} - {target for target, _ in links(index)}
    assert unlisted == {index.resolve()}


def test_no_install_line_names_the_bare_package():
    """It is on no registry, so that name would fetch a stranger's package."""
    bare = re.compile(r"""lancegate\[[\w,]+\](?! @)|(pip|pipx|uv|tool) (install|add) ['"]?lancegate\b(?!\S* @)""")
    assert [page.name for page in MANUAL if bare.search(page.read_text())] == []


@pytest.mark.django_db
def test_the_migrations_match_the_models():
    call_command("makemigrations", check=True, dry_run=True)


def test_the_openapi_document_is_valid(tmp_path):
    call_command("spectacular", validate=True, fail_on_warn=True, file=tmp_path / "openapi.yaml")
