from typing import Any

from django.db import migrations


def _as_columns(statement: dict[str, Any]) -> dict[str, Any]:
    """A mask's key that starts with tag: now names a tag. In a stored one it named a column, which backticks still do."""
    masks = statement.get("masks") or {}
    quoted = {f"`{key}`" if key.lower().startswith("tag:") else key: mask for key, mask in masks.items()}
    return statement if quoted == masks else statement | {"masks": quoted}


def fill(apps: Any, schema_editor: Any) -> None:
    for policy in apps.get_model("iam", "Policy").objects.all():
        statements = list(map(_as_columns, policy.statements))
        type(policy).objects.filter(pk=policy.pk).update(statements=statements)
        document = {"name": policy.name, "except_groups": [], "statements": statements}
        document |= {key: sorted(each.name for each in getattr(policy, key).all()) for key in ("users", "groups")}
        apps.get_model("iam", "PolicyRevision").objects.create(
            policy=policy.name, number=1, document=document, filters_saved_at=policy.filters_saved_at
        )


class Migration(migrations.Migration):
    dependencies = [("iam", "0008_restrictions_and_revisions")]

    operations = [migrations.RunPython(fill, migrations.RunPython.noop)]
