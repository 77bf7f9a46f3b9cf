"""The Flight service. It loads the code that answers, and Lance with it, at the first call: many servers get none."""

from typing import Any

from pyarrow import flight

from lancegate.entrances.flight.headers import HEADERS, KeepHeaders


def _answer(name: str) -> Any:
    def method(self: object, context: flight.ServerCallContext, *arguments: object) -> object:
        from lancegate.entrances.flight import answers, calls

        with calls.answering(context) as call:
            return getattr(answers, name)(call, *arguments)

    return method


class _Handshake(flight.ServerAuthHandler):  # type: ignore[misc]
    """Drivers start with a handshake, which PyArrow refuses without a handler. Every call is checked on its headers."""

    def authenticate(self, outgoing: Any, incoming: Any) -> None:
        pass

    def is_valid(self, token: bytes) -> bytes:
        return b""


class Server(flight.FlightServerBase):  # type: ignore[misc]
    def __init__(self, host: str, port: int, certificates: list[tuple[bytes, bytes]]) -> None:
        """Each certificate is a PEM chain with its key. With none, it speaks plain gRPC."""
        scheme, address = "grpc+tls" if certificates else "grpc", f"[{host}]" if ":" in host else host
        super().__init__(
            f"{scheme}://{address}:{port}",
            auth_handler=_Handshake(),
            tls_certificates=certificates,
            middleware={HEADERS: KeepHeaders()},
        )

    get_flight_info = _answer("get_flight_info")
    get_schema = _answer("get_schema")
    do_get = _answer("do_get")
    do_exchange = _answer("do_exchange")
    do_put = _answer("do_put")
    do_action = _answer("do_action")
    list_actions = _answer("list_actions")
    list_flights = _answer("list_flights")
