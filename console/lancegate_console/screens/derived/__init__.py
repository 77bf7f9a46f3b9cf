"""Models, computed columns and views: the console's pages."""
