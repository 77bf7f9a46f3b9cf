from typing import Any

from django.db import migrations, models


def fill(apps: Any, _: object) -> None:
    apps.get_model("iam", "User").objects.update(groups_issued_at=models.F("claims_issued_at"))
    policies = apps.get_model("iam", "Policy").objects
    for policy in policies.all():
        statements = policy.statements
        saved_at = {each["row_filter"]: policy.updated_at.timestamp() for each in statements if each.get("row_filter")}
        if policy.name.startswith("grants."):
            statements = [
                each | {"keeps_row_filters": True} if each["effect"] == "allow" and not each.get("row_filter") else each
                for each in statements
            ]
        policies.filter(pk=policy.pk).update(statements=statements, filters_saved_at=saved_at)


class Migration(migrations.Migration):
    dependencies = [("iam", "0002_renewal_and_grants")]

    operations = [migrations.RunPython(fill, migrations.RunPython.noop)]
