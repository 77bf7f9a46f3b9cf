"""The processes that make up a server. A module in ``commands`` that runs one lists it in ``processes``."""

from dataclasses import dataclass

from lancegate.core.modules import gather

WEB = "web"


@dataclass(frozen=True)
class Process:
    """``lancegate ROLE`` runs it. Unless it is the web server, it calls ``presence.keep_announcing`` once ready."""

    role: str
    port_offset: int | None = None  # if it listens, how far above the web port; it then takes --host and --port
    internal: bool = False  # only our own processes call it, so it stays on loopback


def all_processes() -> list[Process]:
    return gather("lancegate.site.commands", "processes")
