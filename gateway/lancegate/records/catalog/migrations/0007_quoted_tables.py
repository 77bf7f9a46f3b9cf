from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("catalog", "0006_erased_at")]

    operations = [migrations.AddField("idempotencyrecord", "quotes", models.TextField(default=""))]
