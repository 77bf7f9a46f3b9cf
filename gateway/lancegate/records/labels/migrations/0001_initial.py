from django.db import migrations, models


class Migration(migrations.Migration):
    initial = True

    dependencies = []

    operations = [
        migrations.CreateModel(
            name="ColumnOrigin",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("table_id", models.UUIDField(db_index=True)),
                ("column", models.TextField()),
                ("source_id", models.UUIDField(db_index=True)),
                ("source_name", models.TextField()),
                ("source_column", models.TextField()),
                ("aliases", models.JSONField()),
                ("masked_as", models.CharField(blank=True, max_length=10)),
                ("is_copy", models.BooleanField(default=True)),
                ("inherits_masks", models.BooleanField(default=True)),
            ],
        ),
        migrations.CreateModel(
            name="ColumnTag",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("table_id", models.UUIDField(db_index=True)),
                ("column", models.TextField()),
                ("tag", models.CharField(max_length=200)),
            ],
        ),
    ]
