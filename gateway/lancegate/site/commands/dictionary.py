"""``dictionary``, which sets up a tokenizer for Korean or Japanese."""

from pathlib import Path

import click

from lancegate.site import language_models, startup


@click.command()
@click.argument("name", type=click.Choice(list(language_models.DICTIONARIES)), metavar="NAME")
@startup.home_option
def dictionary(name: str, home: Path) -> None:
    """Set up the tokenizer lindera/NAME: ko-dic for Korean, or ipadic for Japanese. It downloads nothing."""
    startup.use_home(home)
    target = language_models.prepare(home.expanduser().resolve()) / "lindera" / name
    if not target.exists():  # indexes may have been built with the one that is there
        try:
            language_models.build(name, target)
        except OSError as error:
            raise click.ClickException(f"Cannot write the dictionary to {target}: {error}") from error
    click.echo(f"The tokenizer lindera/{name} is in {target}.")


commands = [dictionary]
