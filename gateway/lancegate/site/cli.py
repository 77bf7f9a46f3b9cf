"""The ``lancegate`` command. Each module in ``commands`` lists its ``commands``, and loads Django only when run."""

from typing import Any

import click

from lancegate.core.errors import LancegateError
from lancegate.core.modules import gather


class Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except LancegateError as error:
            raise click.ClickException(error.message) from error


@click.group(cls=Commands, commands=gather("lancegate.site.commands", "commands"))
@click.version_option(package_name="lancegate")
def main() -> None:
    """A governed server and console for Lance tables."""


if __name__ == "__main__":
    main(prog_name="lancegate")
