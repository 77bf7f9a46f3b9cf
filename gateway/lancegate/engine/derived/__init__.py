"""Models, computed columns and views: the calls to Lance and DataFusion."""
