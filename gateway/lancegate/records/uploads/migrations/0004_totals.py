from typing import Any

from django.db import migrations, models


def count_files(apps: Any, _: Any) -> None:
    uploads = apps.get_model("uploads", "Upload").objects
    totals = apps.get_model("uploads", "UploadedFile").objects.values_list("upload")
    for upload_id, size, count in totals.annotate(models.Sum("size"), models.Count("id")):
        uploads.filter(id=upload_id).update(size=size, file_count=count)


class Migration(migrations.Migration):
    dependencies = [("uploads", "0003_scoped_keys")]

    operations = [
        migrations.AddField(model_name="upload", name="size", field=models.BigIntegerField(default=0)),
        migrations.AddField(model_name="upload", name="file_count", field=models.IntegerField(default=0)),
        migrations.RunPython(count_files, migrations.RunPython.noop),
    ]
