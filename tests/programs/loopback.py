"""For programs that are started in a network namespace of their own."""

import fcntl
import socket
import struct
from pathlib import Path


def bring_loopback_up():
    set_flags, up_and_running = 0x8914, 0x41
    assert len(Path("/proc/net/route").read_text().splitlines()) <= 1, "this must have a network namespace of its own"
    with socket.socket() as control:
        fcntl.ioctl(control, set_flags, struct.pack("16sH22x", b"lo", up_and_running))
