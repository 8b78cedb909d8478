"""TCP ports that no other test can take, even when tests run in parallel."""

import socket

_reservations = []


def reserve_port(host="127.0.0.1"):
    """Returns a port that stays reserved until the test ends.

    A bound socket that does not listen holds the port. Linux then gives the port to nobody who asks
    for a free one, and refuses connections to it. A server that sets SO_REUSEADDR can still listen
    on the port, stop, and listen on it again.
    """
    reservation = socket.socket()
    reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    reservation.bind((host, 0))
    _reservations.append(reservation)
    return reservation.getsockname()[1]


def release_ports():
    while _reservations:
        _reservations.pop().close()
