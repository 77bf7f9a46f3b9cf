"""Runs the SQL on the reference pages that need a model."""

import re

from tests.support.manual import DOCS
from tests.support.models import Endpoint
from tests.support.server import fresh_name
from tests.support.sql import rows

TABLES = """CREATE TABLE films AS SELECT 'Ice' AS title, 'a river' AS plot;
CREATE TABLE handbook AS SELECT 'a.md' AS name, 'a stone' AS text"""


def test_every_example_runs(admin):
    catalog = admin.post("catalogs", name=fresh_name("c"), impl="dir")["name"]
    text = "".join((DOCS / f"reference/{page}.md").read_text() for page in ("computed-columns", "models", "views"))
    blocks = re.findall(r"^```sql\n(.*?)^```", text, re.DOTALL | re.MULTILINE)
    examples = [block for block in blocks if "[" not in block]  # one gives the grammar
    assert len(examples) >= 5
    with Endpoint() as default, Endpoint() as larger:
        script = ";\n".join([TABLES, *examples])
        for name, model in (("default", default), ("larger", larger)):
            script = script.replace(f"'{name}'", f"'{model.add_to(admin).name}'")
        for statement in filter(str.strip, script.split(";\n")):
            found = rows(admin, statement, catalog=catalog)
    assert found == [{"name": "a.md", "position": 0, "text": "a stone"}]
