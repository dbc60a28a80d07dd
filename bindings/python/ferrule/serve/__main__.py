"""Serves models over HTTP, with the Open Inference Protocol and OpenAI's."""

import argparse
import dataclasses
import gc
import os
import re
import signal
import sys

import uvicorn

from ferrule._errors import Error
from ferrule.serve import Settings, create_app

_LAST_SECONDS = 300
# Longer than load balancers commonly keep a connection: a request that crosses our closing of one is lost.
_KEEP_ALIVE_SECONDS = 620


def _port(text: str) -> int:
    if not 0 <= int(text) < 2**16:
        raise argparse.ArgumentTypeError("a port is from 0 to 65535")
    return int(text)


def _bytes(text: str) -> int:
    """The units are those of `ferrule --memory-limit`."""
    if not (size := re.fullmatch(r"(\d+) *(?:([kmgt])(i?))?b?", text.lower())):
        raise argparse.ArgumentTypeError("a size is a number of bytes, as in 4096, 500MB or 2GiB")
    factor: int = (1024 if size[3] else 1000) ** " kmgt".index(size[2] or " ")
    return int(size[1]) * factor


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="ferrule-serve", description=__doc__)
    parser.add_argument("models", nargs="+", metavar="MODEL", help="a file, a folder, or a name on Hugging Face")
    parser.add_argument("--host", default="127.0.0.1", help="the address to listen on (default: %(default)s)")
    parser.add_argument("--port", type=_port, default=8000, help="0 takes a free one (default: %(default)s)")
    parser.add_argument(
        "--api-key",
        default=os.environ.get("FERRULE_API_KEY"),
        help="what clients must send as a bearer token (default: the variable FERRULE_API_KEY, or none)",
    )
    parser.add_argument("--threads", type=int, default=0, help="for each run (default: one for each CPU)")
    parser.add_argument(
        "--matmul-precision",
        choices=["highest", "high", "medium"],
        help="(default: the variable FERRULE_MATMUL_PRECISION, an engine file's own, or highest)",
    )
    for limit in (field for field in dataclasses.fields(Settings) if field.metadata):
        meaning = f"{limit.metadata['help']} (default: %(default)s)"
        read, unit = (_bytes, "BYTES") if limit.name.endswith(("bytes", "memory_limit")) else (int, "N")
        parser.add_argument(
            f"--{limit.name.replace('_', '-')}", type=read, default=limit.default, metavar=unit, help=meaning
        )
    return parser


def main() -> None:
    """Loads the models, and then serves them until SIGTERM or Ctrl-C."""
    given = vars(_parser().parse_args())
    models, host, port = given.pop("models"), given.pop("host"), given.pop("port")
    # uvicorn finishes the requests that it has accepted, and then raises the signal again.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    try:
        app = create_app(models, Settings(**given))
    except Error as error:
        sys.exit(f"ferrule-serve: {error}")
    gc.freeze()  # So that no collection walks through all that has been loaded.
    uvicorn.run(
        app,
        host=host,
        port=port,
        workers=1,
        access_log=False,
        proxy_headers=False,
        ws="none",
        timeout_keep_alive=_KEEP_ALIVE_SECONDS,
        timeout_graceful_shutdown=_LAST_SECONDS,
    )


if __name__ == "__main__":
    main()
