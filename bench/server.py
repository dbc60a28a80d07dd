#!/usr/bin/env python3
"""Loads `ferrule.serve` with clients, which run on the same CPUs.

  server.py race FOLDER       embeds the sentences of the manual, beside handmade_server.py
  server.py overload FOLDER   sends twice the requests that the server can answer
  server.py chat FOLDER       reads eight streams at once, beside `generate_batch`

For the first two, FOLDER is a copy of Xenova/all-MiniLM-L6-v2. Further options go to Ferrule's server.
"""

import argparse
import asyncio
import json
import random
import re
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from statistics import median

import numpy as np
import uvloop

import ferrule

ROOT = Path(__file__).parents[1]
CLIENTS, STREAMS, NEW_TOKENS = 32, 8, 128


@dataclass
class Server:
    pid: int
    port: int

    def megabytes(self) -> float:
        return int(Path(f"/proc/{self.pid}/statm").read_text().split()[1]) * 4096 / 1e6


@contextmanager
def started(*arguments: str | Path) -> Iterator[Server]:
    with tempfile.NamedTemporaryFile("w+") as log:
        process = subprocess.Popen([sys.executable, *arguments, "--port", "0"], stderr=log)
        try:
            while not (found := re.search(r"running on http://.*:(\d+)", text := Path(log.name).read_text())):
                if process.poll() is not None:
                    sys.exit(text)
                time.sleep(0.1)
            yield Server(process.pid, int(found[1]))
        finally:
            process.terminate()
            process.wait()


class Connection:
    """As little of HTTP as will do, since a library's client would take a fifth of the CPUs from the server."""

    def __init__(self, server: Server) -> None:
        self.port = server.port
        self.streams: tuple[asyncio.StreamReader, asyncio.StreamWriter] | None = None

    async def post(self, path: str, body: bytes) -> tuple[int, bytes]:
        if not self.streams or self.streams[0].at_eof():
            self.streams = await asyncio.open_connection("127.0.0.1", self.port, limit=1 << 24)
        reader, writer = self.streams
        head = (
            f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\nContent-Length: {len(body)}"
        )
        writer.write(head.encode() + b"\r\n\r\n" + body)
        answer = await reader.readuntil(b"\r\n\r\n")
        length = re.search(rb"content-length: (\d+)", answer)
        return int(answer[9:12]), await (
            reader.readexactly(int(length[1])) if length else reader.readuntil(b"\r\n0\r\n\r\n")
        )


def sentences() -> list[str]:
    texts = [re.sub(r"(?s)```.*?```", "", path.read_text(encoding="utf-8")) for path in sorted(ROOT.glob("docs/*.md"))]
    paragraphs = [" ".join(each.split()) for text in texts for each in text.split("\n\n") if each[:1].isalpha()]
    found = [each for text in paragraphs for each in re.split(r"(?<=\.) ", text) if not re.search(r"[`\[|]", each)]
    random.Random(0).shuffle(found)
    return found


async def closed_loop(server: Server, bodies: list[bytes], clients: int, seconds: float) -> tuple[float, float]:
    """Each client sends its next request when it has an answer. Returns the rate and the median latency."""
    latencies: list[float] = []
    numbers, start = count(), time.perf_counter()

    async def client() -> None:
        connection = Connection(server)
        while (sent := time.perf_counter()) < start + seconds:
            status, answer = await connection.post("/v1/embeddings", bodies[next(numbers) % len(bodies)])
            assert status == 200, answer
            latencies.append(time.perf_counter() - sent)

    await asyncio.gather(*(client() for _ in range(clients)))
    return len(latencies) / (time.perf_counter() - start), median(latencies)


async def race(own: Server, peer: Server, bodies: list[bytes], seconds: float) -> None:
    for clients in (CLIENTS, 1):
        rounds = [[await closed_loop(each, bodies, clients, seconds) for each in (own, peer)] for _ in range(6)]
        (rate, latency), (peer_rate, peer_latency) = np.median(rounds[1:], axis=0)
        print(f"{clients:2} clients: {rate:.0f} against {peer_rate:.0f} a second, {rate / peer_rate:.2f}x;", end=" ")
        print(f"median {1e3 * latency:.2f} against {1e3 * peer_latency:.2f} ms")


def start_of_embedding(answer: bytes) -> list[float]:
    return [float(number) for number in answer.partition(b'"embedding":[')[2].split(b",", 4)[:4]]


async def overload(server: Server, bodies: list[bytes], seconds: float) -> None:
    idle = [Connection(server)]
    expected = [start_of_embedding((await idle[0].post("/v1/embeddings", body))[1]) for body in bodies]
    peak = median([(await closed_loop(server, bodies, 2 * CLIENTS, 5))[0] for _ in range(3)])
    outcomes: Counter[str] = Counter()
    latencies: list[float] = []

    async def request(number: int, due: float) -> None:
        connection = idle.pop() if idle else Connection(server)
        status, answer = await connection.post("/v1/embeddings", bodies[number])
        idle.append(connection)
        if status == 200:
            latencies.append(time.perf_counter() - due)
        pairs = zip(start_of_embedding(answer), expected[number], strict=True) if status == 200 else ()
        outcomes["wrong" if any(abs(given - right) > 1e-4 for given, right in pairs) else str(status)] += 1

    start, sent = time.perf_counter(), 0
    memory: list[int] = []
    pending: set[asyncio.Task[None]] = set()
    while (elapsed := time.perf_counter() - start) < seconds:
        while sent < 2 * peak * elapsed:
            pending.add(task := asyncio.create_task(request(sent % len(bodies), start + sent / (2 * peak))))
            task.add_done_callback(pending.discard)
            sent += 1
        if elapsed > len(memory) * seconds / 10:
            memory.append(round(server.megabytes()))
        await asyncio.sleep(0.005)
    await asyncio.gather(*pending)
    rate = len(latencies) / (time.perf_counter() - start)
    print(f"peak {peak:.0f} a second; sent {sent}: {dict(outcomes)}; answered {rate:.0f} a second, {rate / peak:.0%}")
    print(f"99% within {np.quantile(latencies, 0.99):.3f} s; resident MB {memory}")


async def chat(server: Server, folder: Path) -> None:
    local = ferrule.TextGenerator(folder)
    chats = ([{"role": "user", "content": f"Write a long story that starts: {each}"}] for each in sentences())

    async def read(messages: list[dict[str, str]]) -> int:
        options = {
            "max_tokens": NEW_TOKENS,
            "temperature": 0,
            "stream": True,
            "stream_options": {"include_usage": True},
        }
        body = json.dumps({"model": folder.name, "messages": messages, **options}).encode()
        _, events = await Connection(server).post("/v1/chat/completions", body)
        return int(re.findall(rb'"completion_tokens":(\d+)', events)[-1])

    rates = []
    for _ in range(8):
        batch = [next(chats) for _ in range(STREAMS)]
        start = time.perf_counter()
        served = sum(await asyncio.gather(*map(read, batch)))
        middle = time.perf_counter()
        texts = local.generator.generate_batch(map(local.encode, batch), max_new_tokens=NEW_TOKENS)
        rates.append([served / (middle - start), sum(map(len, texts)) / (time.perf_counter() - middle)])
    own, direct = np.median(rates[1:], axis=0)
    print(f"{own:.0f} tokens a second, against {direct:.0f} of generate_batch: {own / direct:.0%}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("test", choices=["race", "overload", "chat"])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seconds", type=float, help="of each round of the race (3), or of the overload (300)")
    arguments, options = parser.parse_known_args()
    folder = arguments.folder
    bodies = [json.dumps({"model": folder.name, "input": each}).encode() for each in sentences()]
    with started("-m", "ferrule.serve", folder, *options) as own:
        if arguments.test == "chat":
            uvloop.run(chat(own, folder))
        elif arguments.test == "overload":
            uvloop.run(overload(own, bodies, arguments.seconds or 300))
        else:
            with started(ROOT / "bench/handmade_server.py", folder) as peer:
                uvloop.run(race(own, peer, bodies, arguments.seconds or 3))


if __name__ == "__main__":
    main()
