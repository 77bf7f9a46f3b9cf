import django.db.models.deletion
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("sinks", "0003_committed_offsets"),
    ]

    operations = [
        migrations.AlterField(
            model_name="committedoffsets",
            name="sink",
            field=models.ForeignKey(
                on_delete=django.db.models.deletion.CASCADE, related_name="committed_offsets", to="sinks.sink"
            ),
        ),
    ]
