"""Sends a model server random arrivals in phases, and prints what the clients saw in each.

Usage: load.py URL MODEL PHASE...
A phase is settings such as seconds=20,rate=8,prompt=200.
It keeps those of the first that it does not give.
"""

import asyncio
import json
import random
import sys
import time
from dataclasses import dataclass, field, replace
from urllib.parse import urlsplit


@dataclass(frozen=True)
class Phase:
    seconds: float = 15
    rate: float = 5
    # Mean tokens of a prompt's own, of the prefix that prompts share, and of an answer.
    # Spread is the share by which they vary.
    prompt: float = 60
    prefix: float = 0
    answer: float = 20
    spread: float = 0.3
    # The shares of requests whose prefix is new, and whose prompt has long_prompt tokens.
    misses: float = 0
    long: float = 0
    long_prompt: float = 4000
    # Clients give up after so many seconds, and a share of them stop reading after the third chunk.
    patience: float = 120
    quits: float = 0


@dataclass
class Seen:
    sent: int = 0
    first_tokens: list[float] = field(default_factory=list)
    ends: list[float] = field(default_factory=list)


def tokens(rng: random.Random, count: float) -> list[int]:
    return [rng.randrange(100, 250) for _ in range(int(count))]


def body_of(model: str, phase: Phase, rng: random.Random) -> bytes:
    def about(mean: float) -> float:
        return max(mean * (1 + phase.spread * rng.uniform(-1, 1)), 2)

    prefix = tokens(rng if rng.random() < phase.misses else random.Random(0), phase.prefix)
    prompt = prefix + tokens(
        rng, phase.long_prompt if rng.random() < phase.long else about(phase.prompt)
    )
    request = {"model": model, "prompt": prompt, "max_tokens": int(about(phase.answer))}
    return json.dumps({**request, "stream": True, "ignore_eos": True}).encode()


async def call(url: str, body: bytes, chunks: int, seen: Seen) -> None:
    server, began = urlsplit(url), time.monotonic()
    reader, writer = await asyncio.open_connection(server.hostname, server.port)
    try:
        head = f"POST /v1/completions HTTP/1.1\r\nHost: {server.netloc}\r\nConnection: close\r\n"
        head += f"Content-Type: application/json\r\nContent-Length: {len(body)}\r\n\r\n"
        writer.write(head.encode() + body)
        read = 0
        while read != chunks and (line := await reader.readline()):
            if line.startswith(b"data: [DONE]"):
                seen.ends.append(time.monotonic())
            elif line.startswith(b"data:") and (read := read + 1) == 1:
                seen.first_tokens.append(time.monotonic() - began)
    finally:
        writer.close()


async def main(url: str, model: str, *settings: str) -> None:
    phases: list[Phase] = []
    for text in settings:
        given = {
            name: float(value)
            for name, _, value in (item.partition("=") for item in text.split(","))
        }
        phases.append(replace(phases[0] if phases else Phase(), **given))
    rng, start, calls, results = random.Random(), time.monotonic(), [], []
    for phase in phases:
        seen, at = Seen(), start
        while (at := at + rng.expovariate(phase.rate)) < start + phase.seconds:
            await asyncio.sleep(at - time.monotonic())
            made = call(
                url, body_of(model, phase, rng), 3 if rng.random() < phase.quits else -1, seen
            )
            calls.append(asyncio.create_task(asyncio.wait_for(made, phase.patience)))
            seen.sent += 1
        results.append((phase, start, seen))
        start += phase.seconds
    await asyncio.gather(*calls, return_exceptions=True)
    ends = [end for _, _, seen in results for end in seen.ends]
    for phase, start, seen in results:
        waits = sorted(seen.first_tokens) or [float("nan")]
        served = sum(start <= end < start + phase.seconds for end in ends)
        print(
            f"offered {seen.sent / phase.seconds:.1f}/s, served {served / phase.seconds:.1f}/s, "
            f"{len(seen.ends)} of {seen.sent} answered, "
            f"TTFT p50 {waits[len(waits) // 2]:.3f} s, p90 {waits[len(waits) * 9 // 10]:.3f} s"
        )


if __name__ == "__main__":
    if len(sys.argv) < 4:
        sys.exit(__doc__)
    asyncio.run(main(*sys.argv[1:]))
