from django.db import migrations, models


class Migration(migrations.Migration):
    """Only names in the code change. The table keeps its own."""

    dependencies = [("jobs", "0004_partitions")]

    operations = [
        migrations.SeparateDatabaseAndState(
            state_operations=[
                migrations.RenameModel("Receipt", "IdempotencyRecord"),
                migrations.AlterModelTable("IdempotencyRecord", "jobs_receipt"),
                migrations.AlterField(
                    "IdempotencyRecord",
                    "trigger",
                    models.ForeignKey("jobs.trigger", models.CASCADE, related_name="idempotency_records"),
                ),
            ]
        )
    ]
