"""The serving environment's size, and how fast it starts, answers and swaps, and what a kill loses.

python benchmarks/serving.py RUN...

A run takes two minutes. The environment is built from requirements-serve.txt on first use. The
clients share the machine.
"""

import argparse
import asyncio
import json
import re
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import cycle
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple
from urllib.parse import urlencode

import numpy as np
import psutil
from common import HERE, print_table
from sqlalchemy import select

import kgrec_dpao as kg
from kgrec_dpao.live.places import own_store
from kgrec_dpao.live.store import EVENTS, Store

REQUIREMENTS = HERE.parent / "requirements-serve.txt"
CLIENTS, STARTS, SAMPLE = 16, 3, 20_000
EVENTS_A_SECOND, WRITERS = 200, 64


class Server(NamedTuple):
    process: psutil.Process
    port: int
    seconds_to_start: float

    def family(self) -> list[psutil.Process]:
        return [self.process, *self.process.children()]

    def cpu_seconds(self) -> float:
        return sum(sum(process.cpu_times()[:4]) for process in self.family())

    def megabytes(self) -> float:
        """On Linux, pages that the workers share count once."""
        each = [process.memory_full_info() for process in self.family()]
        return sum(getattr(memory, "pss", memory.rss) for memory in each) / 1e6


class Connection:
    """Bare HTTP: a full client would take the server's share of the cores. Nothing is retried."""

    def __init__(self, port: int) -> None:
        self._port, self._streams = port, None

    async def ask(self, path: str, content: object = None) -> bytes | None:
        """A GET, or a POST of ``content``. Gives the body, or None for a failure of any kind."""
        request = f"GET {path} HTTP/1.1\r\nHost: localhost\r\n\r\n"
        if content is not None:
            text = json.dumps(content)
            request = f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(text)}\r\n"
            request += f"Content-Type: application/json\r\n\r\n{text}"
        try:
            self._streams = self._streams or await asyncio.open_connection("127.0.0.1", self._port)
            reader, writer = self._streams
            writer.write(request.encode())
            head = await reader.readuntil(b"\r\n\r\n")
            body = await reader.readexactly(int(re.search(rb"content-length: (\d+)", head)[1]))
        except (OSError, EOFError):
            self.close()
            return None
        if b"connection: close" in head:
            self.close()
        return body if head.startswith(b"HTTP/1.1 200") else None

    def close(self) -> None:
        if self._streams:
            self._streams[1].close()
        self._streams = None


async def ask(port: int, path: str) -> dict[str, object]:
    connection = Connection(port)
    body = await connection.ask(path)
    connection.close()
    return json.loads(body or sys.exit(f"{path} failed."))


def environment(folder: Path) -> Path:
    """The interpreter of a plain installation, with pip and with compiled bytecode."""
    python, copy = folder / "bin" / "python", folder / REQUIREMENTS.name
    if not copy.exists() or copy.read_text() != REQUIREMENTS.read_text():
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        subprocess.run([python, "-m", "pip", "install", "--quiet", "-r", REQUIREMENTS], check=True)
        shutil.copy(REQUIREMENTS, copy)
    files = [*folder.glob("lib/**/*"), *(HERE.parent / "kgrec_dpao").rglob("*")]
    size = sum(file.lstat().st_size for file in files if file.is_file())
    print(f"The environment and the package hold {size / 1e6:.0f} MB of files.")
    return python


@contextmanager
def serving(python: Path, link: Path, workers: int) -> Iterator[Server]:
    command = [python, HERE.parent / "cli.py", "serve", link, "--port", "0"]
    command += ["--workers", str(workers), "--check-every", "0.2"]
    start = time.perf_counter()
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            while not (line := process.stderr.readline()).startswith("Serving on"):
                if not line or line.startswith("Error"):
                    sys.exit(line or "The server ended.")
            port = int(line.rpartition(":")[2])
            asyncio.run(ask(port, "/health"))
            yield Server(psutil.Process(process.pid), port, time.perf_counter() - start)
        finally:
            process.terminate()


def under_load(
    server: Server, paths: list[str], clients: int, meanwhile: Callable[[], Awaitable[None]]
) -> list[object]:
    """Each client sends a request as soon as its last is answered, until ``meanwhile`` ends."""
    queue, answers = cycle(paths), []

    async def client(stage: asyncio.Future[None]) -> None:
        connection = Connection(server.port)
        while not stage.done():
            start = time.perf_counter()
            body = await connection.ask(next(queue))
            answers.append((time.perf_counter() - start, body is None))
        connection.close()

    async def all_clients() -> None:
        stage = asyncio.ensure_future(meanwhile())
        await asyncio.gather(stage, *(client(stage) for _ in range(clients)))

    start, cpu_before = time.perf_counter(), server.cpu_seconds()
    asyncio.run(all_clients())
    rate, (seconds, failed) = len(answers) / (time.perf_counter() - start), np.transpose(answers)
    times = (f"{1000 * value:.1f}" for value in np.quantile(seconds, [0.5, 0.99, 1]))
    cpu = f"{1000 * (server.cpu_seconds() - cpu_before) / len(answers):.2f}"
    return [clients, f"{rate:,.0f}", *times, cpu, int(failed.sum()), f"{server.megabytes():,.0f}"]


async def send_events(port: int, events: list[dict[str, str]], waits: dict[str, float]) -> None:
    """One a request, on the clock. ``waits`` gains each acknowledged one, from when it was due."""
    start = time.perf_counter()

    async def writer(first: int) -> None:
        connection = Connection(port)
        for number in range(first, len(events), WRITERS):
            due = start + number / EVENTS_A_SECOND
            await asyncio.sleep(due - time.perf_counter())
            if await connection.ask("/events", {"events": [events[number]]}) is None:
                break
            waits[events[number]["answer"]] = time.perf_counter() - due
        connection.close()

    await asyncio.gather(*map(writer, range(WRITERS)))


def events_for(ckg: kg.CKG, count: int, label: object) -> list[dict[str, str]]:
    """Of random users, as the lists are. Every fiftieth is a refund of what its user has bought."""
    rng = np.random.default_rng(count)
    buyers, items = ckg.train[rng.integers(len(ckg.train), size=count)].T
    users = rng.choice(np.unique(ckg.train[:, 0]), count)
    return [
        {"item": ckg.items[item], "answer": f"{label}-{n}"}
        | ({"user": ckg.users[user]} if n % 50 else {"user": ckg.users[buyer], "type": "refund"})
        for n, (user, buyer, item) in enumerate(zip(users, buyers, items, strict=True))
    ]


def across_kills(python: Path, link: Path, ckg: kg.CKG, workers: int, kills: int) -> None:
    """Each server gets SIGKILL at a random moment, while events arrive."""

    async def until_killed(server: Server, label: int, seconds: float) -> None:
        events = events_for(ckg, EVENTS_A_SECOND, label)
        await send_events(server.port, events[:1], acknowledged)  # so that every kill has a stake
        sending = asyncio.create_task(send_events(server.port, events[1:], acknowledged))
        await asyncio.sleep(seconds)
        for process in server.family():
            process.kill()
        await sending

    acknowledged: dict[str, float] = {}
    for label, seconds in enumerate(np.random.default_rng(0).uniform(0.2, 0.7, kills)):
        with serving(python, link, workers) as server:
            asyncio.run(until_killed(server, label, seconds))
    stored = {answer for (answer,) in Store(own_store(link)).rows(select(EVENTS.c.answer))}
    lost = len(acknowledged.keys() - stored)
    print(f"Over {kills} kills, {len(acknowledged):,} events were acknowledged and {lost} lost.")


def point(link: Path, target: Path) -> None:
    link.with_name("next").symlink_to(target)
    link.with_name("next").replace(link)


def requests_for(ckg: kg.CKG) -> dict[str, list[str]]:
    """For random users who have a history."""
    rng = np.random.default_rng(0)
    users = ckg.users.ids(rng.choice(np.unique(ckg.train[:, 0]), SAMPLE)).tolist()
    items = (
        ckg.items.ids(rng.choice(ckg.train[:, 1], 5 * SAMPLE)).to_numpy().reshape(-1, 5).tolist()
    )

    def paths(route: str, query: Callable[[str, list[str]], dict[str, object]]) -> list[str]:
        return [f"/{route}?{urlencode(query(*x), True)}" for x in zip(users, items, strict=True)]

    return {
        "Lists": paths("recommend", lambda user, _: {"user": user}),
        "With a filter": paths("recommend", lambda user, some: {"user": user, "never": some}),
        "For a history": paths("recommend", lambda _, some: {"history": some}),
        "Explanations": paths("explain", lambda user, some: {"user": user, "item": some[0]}),
    }


def measure(python: Path, folder: Path, args: argparse.Namespace) -> None:
    workers, seconds = args.workers, args.seconds
    ckg, starts, waits = kg.load_run(folder).ckg, [], {CLIENTS // 4: {}, CLIENTS: {}}
    requests, events = (
        requests_for(ckg),
        events_for(ckg, int(2 * seconds * EVENTS_A_SECOND), "load"),
    )
    with TemporaryDirectory() as scratch:
        link, copies = Path(scratch, "live"), [Path(scratch, "copy"), folder.resolve()]
        shutil.copytree(folder, copies[0])
        point(link, copies[1])
        for _ in range(STARTS - 1):
            with serving(python, link, workers) as server:
                starts.append(server.seconds_to_start)

        async def swaps() -> None:
            for target in copies * (args.swaps // 2):
                point(link, target)
                while (about := await ask(server.port, "/health"))["run"] != target.name:
                    if about["swap_error"]:
                        sys.exit(about["swap_error"])
                    await asyncio.sleep(0.05)

        def stages() -> Iterator[list[object]]:
            lists = requests.pop("Lists")
            yield ["Lists", *under_load(server, lists, CLIENTS, lambda: asyncio.sleep(seconds))]
            for name, paths in requests.items():
                asyncio.run(ask(server.port, paths[-1]))  # the first may build an index
                yield [name, *under_load(server, paths, 1, lambda: asyncio.sleep(seconds / 3))]
            name = f"Lists, with {EVENTS_A_SECOND} events a second"
            for half, clients in enumerate(waits):
                own = events[half * len(events) // 2 :][: len(events) // 2]
                writing = partial(send_events, server.port, own, waits[clients])
                yield [name, *under_load(server, lists, clients, writing)]
            if args.swaps:
                name = f"Lists, across {args.swaps} swaps"
                yield [name, *under_load(server, lists, CLIENTS, swaps)]

        with serving(python, link, workers) as server:
            start = statistics.median([*starts, server.seconds_to_start])
            used = f"{server.cpu_seconds():.2f} s of CPU and {server.megabytes():.0f} MB"
            print(f"\n{folder.name}, {workers=}: the first answer takes {start:.2f} s, {used}.")
            header = ["Requests", "Clients", "Per second", "Median ms", "99%", "Slowest"]
            print_table([*header, "CPU ms each", "Failed", "MB after"], stages())
        for clients, own in waits.items():
            median, slow = 1000 * np.quantile([*own.values()], [0.5, 0.99])
            print(f"At {clients} clients, {len(own):,} of {len(events) // 2:,} events", end=" ")
            print(f"were acknowledged, half within {median:.1f} ms and 99% within {slow:.1f} ms.")
        across_kills(python, link, ckg, workers, args.kills)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", type=Path, nargs="+", metavar="RUN")
    parser.add_argument("--workers", type=int, default=1)
    parser.add_argument("--seconds", type=float, default=5, help="of the first stage")
    parser.add_argument("--swaps", type=int, default=10, help="an even number")
    parser.add_argument("--kills", type=int, default=20)
    parser.add_argument("--python", type=Path, help="of an environment that is built already")
    parser.add_argument("--environment", type=Path, default=HERE / ".envs" / "serve")
    args = parser.parse_args()
    python = args.python or environment(args.environment)
    for folder in args.runs:
        measure(python, folder, args)


if __name__ == "__main__":
    main()
