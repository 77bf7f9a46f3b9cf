from django.apps import AppConfig, apps

from lancegate.core.processes import changes


class IamConfig(AppConfig):
    name = "lancegate.records.iam"

    def ready(self) -> None:
        watched = ("iam.User", "iam.Group", "iam.ApiKey", "iam.Policy", "sessions.Session")
        changes.watch(*map(apps.get_model, watched))
