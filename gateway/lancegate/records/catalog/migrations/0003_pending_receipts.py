from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("catalog", "0002_stores")]

    operations = [
        migrations.AlterField("receipt", "reply", models.JSONField(null=True)),
        migrations.AddField("receipt", "table_id", models.UUIDField(null=True)),
        migrations.AddField("receipt", "branch", models.TextField(null=True)),
        migrations.AddField("receipt", "version_before", models.BigIntegerField(db_index=True, null=True)),
        migrations.AddField("receipt", "written", models.JSONField(null=True)),
    ]
