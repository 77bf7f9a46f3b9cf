from typing import Any

from django.db import migrations


def link(apps: Any, _: object) -> None:
    for sink in apps.get_model("sinks", "Sink").objects.all():
        apps.get_model("lineage", "DeadLetterSource").objects.get_or_create(
            table_id=sink.dead_letter_table_id, source_id=sink.table_id, defaults={"source_name": sink.table_name}
        )


class Migration(migrations.Migration):
    dependencies = [("lineage", "0001_initial"), ("sinks", "0001_initial")]

    operations = [migrations.RunPython(link, migrations.RunPython.noop)]
