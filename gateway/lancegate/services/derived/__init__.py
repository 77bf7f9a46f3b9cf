"""Models, computed columns and views: the use cases of several steps."""
