from django.apps import AppConfig

from lancegate.core import changes


class CatalogConfig(AppConfig):
    name = "lancegate.catalog"

    def ready(self) -> None:
        changes.watch(*map(self.get_model, ("Catalog", "Namespace", "Table")))
