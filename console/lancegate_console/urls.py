from lancegate.core.modules import gather

urlpatterns = gather("lancegate_console.screens", "urlpatterns")
