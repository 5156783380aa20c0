"""The serving environment's size, and how fast it starts, answers and swaps. Under a minute a run.

python benchmarks/serving.py RUN...

The environment is built from requirements-serve.txt on first use. The clients share the machine.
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
from itertools import cycle
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple
from urllib.parse import urlencode

import numpy as np
import psutil
from common import HERE, print_table

import kgrec_dpao as kg

REQUIREMENTS = HERE.parent / "requirements-serve.txt"
CLIENTS, SWAPS, STARTS, SAMPLE = 16, 10, 3, 20_000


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

    async def get(self, path: str) -> bytes | None:
        """The body, or None for a failure of any kind."""
        try:
            self._streams = self._streams or await asyncio.open_connection("127.0.0.1", self._port)
            reader, writer = self._streams
            writer.write(f"GET {path} HTTP/1.1\r\nHost: localhost\r\n\r\n".encode())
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
    body = await connection.get(path)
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
            body = await connection.get(next(queue))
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


def point(link: Path, target: Path) -> None:
    link.with_name("next").symlink_to(target)
    link.with_name("next").replace(link)


def requests_for(folder: Path) -> dict[str, list[str]]:
    """For random users who have a history."""
    ckg, rng = kg.load_run(folder).ckg, np.random.default_rng(0)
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


def measure(python: Path, folder: Path, workers: int, seconds: float) -> None:
    requests, starts = requests_for(folder), []
    with TemporaryDirectory() as scratch:
        link, copies = Path(scratch, "live"), [Path(scratch, "copy"), folder.resolve()]
        shutil.copytree(folder, copies[0])
        point(link, copies[1])
        for _ in range(STARTS - 1):
            with serving(python, link, workers) as server:
                starts.append(server.seconds_to_start)

        async def swaps() -> None:
            for target in copies * (SWAPS // 2):
                point(link, target)
                while (about := await ask(server.port, "/health"))["run"] != target.name:
                    if about["swap_error"]:
                        sys.exit(about["swap_error"])
                    await asyncio.sleep(0.05)

        def stages() -> Iterator[list[object]]:
            lists = requests.pop("Lists")
            yield ["Lists", *under_load(server, lists, CLIENTS, lambda: asyncio.sleep(seconds))]
            yield [f"Lists, across {SWAPS} swaps", *under_load(server, lists, CLIENTS, swaps)]
            for name, paths in requests.items():
                asyncio.run(ask(server.port, paths[-1]))  # the first may build an index
                yield [name, *under_load(server, paths, 1, lambda: asyncio.sleep(seconds / 3))]

        with serving(python, link, workers) as server:
            start = statistics.median([*starts, server.seconds_to_start])
            used = f"{server.cpu_seconds():.2f} s of CPU and {server.megabytes():.0f} MB"
            print(f"\n{folder.name}, {workers=}: the first answer takes {start:.2f} s, {used}.")
            header = ["Requests", "Clients", "Per second", "Median ms", "99%", "Slowest"]
            print_table([*header, "CPU ms each", "Failed", "MB after"], stages())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", type=Path, nargs="+", metavar="RUN")
    parser.add_argument("--workers", type=int, default=1)
    parser.add_argument("--seconds", type=float, default=5, help="of the first stage")
    parser.add_argument("--environment", type=Path, default=HERE / ".envs" / "serve")
    args = parser.parse_args()
    python = environment(args.environment)
    for folder in args.runs:
        measure(python, folder, args.workers, args.seconds)


if __name__ == "__main__":
    main()
