from django.db import migrations


class Migration(migrations.Migration):
    """Only the model's name changes. Its table stays as it is."""

    dependencies = [("sinks", "0002_mode")]

    operations = [
        migrations.SeparateDatabaseAndState(
            state_operations=[
                migrations.RenameModel("Bookmark", "CommittedOffsets"),
                migrations.AlterModelTable("committedoffsets", "sinks_bookmark"),
            ]
        )
    ]
