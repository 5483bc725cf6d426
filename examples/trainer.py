#!/usr/bin/env python3
"""A trainer loop: agents run in sandboxes, and this program, outside, answers as their model.

Start `hutch serve`, and run this with its HUTCH_API_KEY. It prints each episode as a line of JSON.
Put your own model in `policy`, and your own agent in AGENT.
"""

import json
import os
import random
import secrets
import time
import urllib.request
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPException, HTTPResponse
from typing import Any

URL = os.environ.get("HUTCH_URL", "http://127.0.0.1:9385")
TASKS = {"guess-13": 13, "guess-70": 70}
SAMPLES = 2

# It asks the model for guesses until one is right, and knows nothing of Hutch.
AGENT = """
import json, sys, urllib.request
messages = [{"role": "user", "content": "Guess my number, from 1 to 100."}]
while True:
    body = json.dumps({"model": "policy", "messages": messages}).encode()
    with urllib.request.urlopen("http://localhost:8080/v1/chat/completions", body) as reply:
        said = json.load(reply)["choices"][0]["message"]
    miss = int(sys.argv[1]) - int(said["content"])
    if not miss:
        break
    messages += [said, {"role": "user", "content": "higher" if miss > 0 else "lower"}]
"""


def policy(messages: list[dict[str, str]]) -> str:
    low, high = 1, 100
    for guess, hint in zip(messages[1::2], messages[2::2], strict=True):
        if hint["content"] == "higher":
            low = int(guess["content"]) + 1
        else:
            high = int(guess["content"]) - 1
    return str(random.randint(low, high))


def send(method: str, path: str, body: object = None, accept: str = "*/*") -> HTTPResponse:
    headers = {"Authorization": f"Bearer {os.environ['HUTCH_API_KEY']}", "Accept": accept}
    data = None if body is None else json.dumps(body).encode()
    response: HTTPResponse = urllib.request.urlopen(
        urllib.request.Request(URL + path, data, headers, method=method), timeout=60
    )
    return response


def call(method: str, path: str, body: object = None) -> Any:
    with send(method, path, body) as response:
        return json.load(response)


def parse(line: bytes) -> Any:
    """Python refuses an integer of over 4,300 digits, and one agent must not end the batch."""
    return json.loads(line, parse_int=lambda text: int(text) if len(text) < 100 else float(text))


def events(batch: str) -> Iterator[dict[str, Any]]:
    """After a broken connection, the requests that are still unanswered come again."""
    after = failures = 0
    while True:
        path = f"/v1/model-events?batch={batch}&after={after}"
        try:
            with send("GET", path, accept="text/event-stream") as stream:
                failures = 0
                for line in stream:
                    if line.startswith(b"data:") and line.endswith(b"\n"):
                        event = parse(line[5:])
                        after = max(after, event["sequence"])
                        yield event
        except (OSError, HTTPException):
            if (failures := failures + 1) == 5:
                raise
        time.sleep(1)


def start_episode(batch: str, task: str, sample: int) -> None:
    sandbox = "/v1/sandboxes/" + call("POST", "/v1/sandboxes", {})["id"]
    tags = {"batch": batch, "task": task, "sample": sample}
    call("POST", f"{sandbox}/model-service", {"mode": "controller", "max_calls": 100, **tags})
    command = ["python3", "-c", AGENT, str(TASKS[task])]
    agent = call("POST", f"{sandbox}/exec", {"command": command, "background": True})
    call("POST", f"{sandbox}/model-service/watch", {"pid": agent["pid"]})


def answer(event: dict[str, Any]) -> None:
    try:
        reply: dict[str, Any] = {"message": policy(event["request"]["messages"])}
    except Exception as error:
        reply = {"error": {"message": repr(error)}}
    call("POST", f"/v1/model-requests/{event['id']}/answer", reply)


def finish_episode(end: dict[str, Any]) -> None:
    with send("GET", f"/v1/recordings/{end['service']}") as recording:
        trajectory = [parse(line) for line in recording]
    episode = {"task": end["task"], "sample": end["sample"], "turns": len(trajectory)}
    print(json.dumps(episode | {"reward": int(end["exit_code"] == 0)}), flush=True)
    call("DELETE", f"/v1/sandboxes/{end['sandbox']}")


def main() -> None:
    if "HUTCH_API_KEY" not in os.environ:
        raise SystemExit("set HUTCH_API_KEY; the server keeps it in ~/.local/share/hutch/api-key")
    batch = secrets.token_hex(8)
    running = {(task, sample) for task in TASKS for sample in range(SAMPLES)}
    for task, sample in running:
        start_episode(batch, task, sample)
    with ThreadPoolExecutor(16) as inference:
        for event in events(batch):
            if event["event"] == "request":
                inference.submit(answer, event)
            elif event["event"] == "end":
                finish_episode(event)
                running.discard((event["task"], event["sample"]))
                if not running:
                    break


if __name__ == "__main__":
    main()
