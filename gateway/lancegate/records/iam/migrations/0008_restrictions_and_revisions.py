import django.utils.timezone
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("iam", "0007_key_endings"),
    ]

    operations = [
        migrations.AddField(
            model_name="policy",
            name="except_groups",
            field=models.ManyToManyField(related_name="exempt_from", to="iam.group"),
        ),
        migrations.AddField(
            model_name="policy",
            name="is_for_everyone",
            field=models.BooleanField(default=False),
        ),
        migrations.CreateModel(
            name="PolicyRevision",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("policy", models.CharField(max_length=150)),
                ("number", models.PositiveIntegerField()),
                ("time", models.DateTimeField(default=django.utils.timezone.now)),
                ("author", models.CharField(blank=True, max_length=150)),
                ("document", models.JSONField(null=True)),
                ("filters_saved_at", models.JSONField(default=dict)),
            ],
            options={
                "constraints": [
                    models.UniqueConstraint(fields=("policy", "number"), name="one_revision_for_each_number")
                ],
            },
        ),
    ]
