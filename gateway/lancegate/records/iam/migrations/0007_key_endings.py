from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("iam", "0006_fair_shares")]

    operations = [
        migrations.AddField(
            model_name="apikey", name="ending", field=models.CharField(blank=True, default="", max_length=4)
        ),
    ]
