from django.apps import AppConfig

from lancegate.core.processes import changes


class ViewsConfig(AppConfig):
    name = "lancegate.records.views"

    def ready(self) -> None:
        changes.watch(self.get_model("View"), self.get_model("Source"))
