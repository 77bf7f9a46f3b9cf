from django.apps import AppConfig, apps

from lancegate.core.processes import changes


class CatalogConfig(AppConfig):
    name = "lancegate.records.catalog"

    def ready(self) -> None:
        changes.watch(
            *map(self.get_model, ("Catalog", "Namespace", "Table")), apps.get_model("publishing.PublishRules")
        )
