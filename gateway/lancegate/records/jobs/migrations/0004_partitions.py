from django.db import migrations, models


class Migration(migrations.Migration):
    """Only the model's name changes. Its table stays as it is."""

    dependencies = [("jobs", "0003_pending_events")]

    operations = [
        migrations.SeparateDatabaseAndState(
            state_operations=[
                migrations.RenameModel("Share", "Partition"),
                migrations.AlterModelTable("partition", "jobs_share"),
                migrations.AlterField(
                    "partition", "split", models.ForeignKey("jobs.split", models.CASCADE, related_name="partitions")
                ),
            ]
        )
    ]
