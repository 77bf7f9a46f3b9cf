"""``reset-password``, for whoever can reach the server's home."""

from pathlib import Path

import click

from lancegate.site import startup


@click.command("reset-password")
@click.argument("user")
@startup.home_option
@click.option("--ask", is_flag=True, help="Ask for the password, instead of making one up.")
@click.option("--revoke-keys", is_flag=True, help="Revoke their API keys, which go on working otherwise.")
def reset_password(user: str, home: Path, ask: bool, revoke_keys: bool) -> None:
    """Give USER a new console password, and end their sessions."""
    startup.load_django(startup.existing(home))

    from django.db import DatabaseError

    from lancegate.services.people import first_start

    made_up = first_start.random_password()
    password = click.prompt("Password", hide_input=True, confirmation_prompt=True) if ask else made_up
    try:
        kept = first_start.reset_password(user, password, revoke_keys=revoke_keys)
    except DatabaseError as error:
        raise click.ClickException(f"Cannot use the database in {home}: {error}") from error
    click.echo(f"The password of {user} is changed." if ask else f"The new password of {user} is {password}")
    if kept:
        click.echo(f"Their API keys ({kept}) still work. --revoke-keys revokes them.", err=True)


commands = [reset_password]
