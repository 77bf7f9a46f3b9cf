from lancegate.engine.transactions import writing as contested

__all__ = ["contested"]
