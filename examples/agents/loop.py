"""An RL loop whose agents call a model through `steplens gateway`. It trains nothing.

Each agent has a base URL of its own, and posts its reward when it ends. That is all the tracing.
"""

import argparse
import json
import random
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor

STEPS, ROLLOUTS, GROUP_SIZE, TURNS = 3, 24, 4, 3
TOOL_SECONDS, SLOW_TOOL_SECONDS = 0.2, 3


def post(url: str, body: dict[str, object]) -> None:
    headers = {"Content-Type": "application/json"}
    request = urllib.request.Request(url, json.dumps(body).encode(), headers)
    with urllib.request.urlopen(request) as reply:
        reply.read()


def roll_out(arguments: argparse.Namespace, step: int, n: int) -> None:
    rollout = f"{arguments.gateway}/rollouts/{step}-{n}"
    base_url = f"{rollout}/step/{step}/group/{step}-{n // GROUP_SIZE}/v1"
    messages = [{"role": "user", "content": "Go on."}]
    for turn in range(TURNS):
        if turn > 0:  # A sleep stands in for a tool.
            time.sleep(SLOW_TOOL_SECONDS if arguments.slow_tool and n == 7 else TOOL_SECONDS)
        question = {"model": arguments.model, "messages": messages, "max_tokens": 16}
        post(f"{base_url}/chat/completions", question)
    post(rollout, {"status": "completed", "reward": random.randint(0, 1)})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gateway", default="http://127.0.0.1:4400")
    parser.add_argument("--model", default="tiny")
    parser.add_argument("--slow-tool", action="store_true", help="in one rollout of each step")
    arguments = parser.parse_args()

    with ThreadPoolExecutor(ROLLOUTS) as pool:
        for step in range(STEPS):
            for rollout in [pool.submit(roll_out, arguments, step, n) for n in range(ROLLOUTS)]:
                rollout.result()


if __name__ == "__main__":
    main()
