from django.db import migrations


class Migration(migrations.Migration):
    """Only the model's name changes. Its table stays as it is."""

    dependencies = [("catalog", "0004_trash")]

    operations = [
        migrations.SeparateDatabaseAndState(
            state_operations=[
                migrations.RenameModel("Receipt", "IdempotencyRecord"),
                migrations.AlterModelTable("idempotencyrecord", "catalog_receipt"),
            ]
        )
    ]
