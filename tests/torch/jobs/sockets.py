"""Breaks this process's own connections as a dead cable would: silently."""

import contextlib
import os
import socket
import struct

BYTES_ACKED = struct.Struct("120xQ")  # tcpi_bytes_acked, in Linux's struct tcp_info.
_kept_open = []


def divert_busy_sockets(least_bytes=1 << 20):
    """What is written to a TCP socket that has sent this much goes nowhere from now on.

    The connection stays open, so its peer notices nothing. Returns how many there were.
    """
    busy = []
    for descriptor in map(int, os.listdir("/proc/self/fd")):
        with (
            contextlib.suppress(OSError),
            socket.fromfd(descriptor, socket.AF_INET, socket.SOCK_STREAM) as copy,
        ):
            facts = copy.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, BYTES_ACKED.size)
            if BYTES_ACKED.unpack(facts)[0] >= least_bytes:
                busy.append(descriptor)
    for descriptor in busy:
        writer, never_read = socket.socketpair()
        _kept_open.extend([os.dup(descriptor), never_read])
        os.dup2(writer.fileno(), descriptor)
    return len(busy)
