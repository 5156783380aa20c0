"""How fast a run gives everyone's lists, explains, and answers over HTTP.

python benchmarks/serving.py RUN
"""

import argparse
import asyncio
import re
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.parse import urlencode

import numpy as np
import psutil
from common import HERE, kgrec, print_table

import kgrec_dpao as kg

CLIENTS = 16


async def client(port: int, paths: Iterator[str], answers: list[tuple[float, bool]]) -> None:
    """Bare HTTP on one connection: a full client would take the server's share of the cores."""
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    for path in paths:
        start = time.perf_counter()
        writer.write(f"GET {path} HTTP/1.1\r\nHost: localhost\r\n\r\n".encode())
        head = await reader.readuntil(b"\r\n\r\n")
        await reader.readexactly(int(re.search(rb"content-length: (\d+)", head)[1]))
        answers.append((time.perf_counter() - start, head.startswith(b"HTTP/1.1 200")))
    writer.close()


def load(port: int, paths: list[str], clients: int) -> list[object]:
    async def all_clients() -> None:
        await asyncio.gather(*(client(port, queue, answers) for _ in range(clients)))

    queue, answers, start = iter(paths), [], time.perf_counter()
    asyncio.run(all_clients())
    rate, (seconds, is_good) = len(paths) / (time.perf_counter() - start), np.transpose(answers)
    times = (f"{1000 * value:.1f}" for value in np.quantile(seconds, [0.5, 0.99, 1]))
    return [f"{len(paths):,}", clients, f"{rate:,.0f}", *times, int((is_good == 0).sum())]


def over_http(folder: Path, n_requests: int) -> Iterator[list[object]]:
    run, rng = kg.load_run(folder), np.random.default_rng(0)
    users = run.ckg.users.ids(rng.integers(len(run.ckg.users), size=n_requests))
    lists = [f"/recommend?{urlencode({'user': user})}" for user in users]
    best = run.recommend(users[:500], 1)[["user", "item"]].to_dict("records")
    stages = [("/explain", [f"/explain?{urlencode(pair)}" for pair in best], 1)]
    stages += [("/recommend", lists[: n_requests // 10], CLIENTS)]
    stages += [("/recommend", lists[n_requests // 10 :], CLIENTS)]
    command = [sys.executable, HERE.parent / "cli.py", "serve", folder, "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            port = int(next(line for line in server.stderr if "Serving" in line).rpartition(":")[2])
            for route, paths, clients in stages:
                row = load(port, paths, clients)
                yield [route, *row, f"{psutil.Process(server.pid).memory_info().rss / 2**20:,.0f}"]
        finally:
            server.terminate()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("--requests", type=int, default=100_000)
    args = parser.parse_args()
    with TemporaryDirectory() as scratch:
        start = time.perf_counter()
        kgrec("recommend", args.run, "--all", "--out", Path(scratch, "lists.parquet"))
        print(f"Everyone's lists, from start to file: {time.perf_counter() - start:.1f} s")
    header = ["Route", "Requests", "Clients", "Per second", "Median ms", "99%", "Slowest", "Errors"]
    print_table([*header, "MB after"], over_http(args.run, args.requests))


if __name__ == "__main__":
    main()
