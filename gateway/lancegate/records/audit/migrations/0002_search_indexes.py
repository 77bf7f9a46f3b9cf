from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("audit", "0001_initial")]

    operations = [
        migrations.AddIndex(
            model_name="auditevent",
            index=models.Index(condition=models.Q(outcome="denied"), fields=["id"], name="audit_denials_in_order"),
        ),
        migrations.AddIndex(
            model_name="auditevent",
            index=models.Index(
                condition=~models.Q(action="data:SelectTable"), fields=["action", "id"], name="audit_actions"
            ),
        ),
    ]
