"""The subcommands of ``lancegate``."""
