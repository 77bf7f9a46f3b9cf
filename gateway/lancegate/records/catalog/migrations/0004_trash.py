import django.db.models.deletion
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("catalog", "0003_pending_receipts"),
    ]

    operations = [
        migrations.CreateModel(
            name="DroppedTable",
            fields=[
                (
                    "table",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.CASCADE,
                        primary_key=True,
                        related_name="dropped",
                        serialize=False,
                        to="catalog.table",
                    ),
                ),
                ("name", models.JSONField()),
                ("origin", models.TextField()),
                ("needs_origin", models.BooleanField()),
                ("cascade_depth", models.PositiveSmallIntegerField(null=True)),
                ("namespace_properties", models.JSONField(default=list)),
                (
                    "stage",
                    models.CharField(
                        choices=[
                            ("arriving", "Arriving"),
                            ("kept", "Kept"),
                            ("returning", "Returning"),
                            ("purging", "Purging"),
                        ],
                        default="arriving",
                        max_length=20,
                    ),
                ),
                ("returning_as", models.JSONField(null=True)),
                ("size", models.BigIntegerField(null=True)),
                ("dropped_by", models.CharField(max_length=150)),
                ("dropped_at", models.DateTimeField()),
                ("expires_at", models.DateTimeField()),
            ],
        ),
        migrations.AddField(
            model_name="table",
            name="is_written_here",
            field=models.BooleanField(default=False),
        ),
        migrations.AddField(
            model_name="table",
            name="lost_at",
            field=models.DateTimeField(null=True),
        ),
        migrations.AddField(
            model_name="table",
            name="reads_from",
            field=models.JSONField(null=True),
        ),
        migrations.AlterField(
            model_name="table",
            name="state",
            field=models.CharField(
                choices=[
                    ("present", "Present"),
                    ("missing", "Missing"),
                    ("released", "Released"),
                    ("declared", "Declared"),
                    ("dropped", "Dropped"),
                ],
                default="present",
                max_length=20,
            ),
        ),
    ]
