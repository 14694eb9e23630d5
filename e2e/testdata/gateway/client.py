"""Drives the gateway with the official client: client.py SCENARIO GATEWAY [SERVER]."""

import json
import sys
import time
import urllib.request

import openai

GREEDY = {"model": "tiny", "temperature": 0}
HELLO = [{"role": "user", "content": "a private question"}]
TOOL_CALL_TOKEN = "3"
TOOL_SECONDS = 0.2


def connect(root, **options):
    return openai.OpenAI(base_url=f"{root}/v1", api_key="a-private-key", max_retries=0, **options)


def answers(client):
    """Returns the answer of each API, streamed and not."""
    chat = {"messages": HELLO, "max_tokens": 16, **GREEDY}
    text = {"prompt": "once", "max_tokens": 16, **GREEDY}
    response = {"input": "hello", "max_output_tokens": 16, **GREEDY}
    usage = {"stream_options": {"include_usage": True}}
    counted = list(client.chat.completions.create(stream=True, **usage, **chat))
    return [
        client.chat.completions.create(**chat).choices[0].message.content,
        # This would fail on the chunk that has the usage, and no choices.
        [c.choices[0].delta.content for c in client.chat.completions.create(stream=True, **chat)],
        (counted[-1].choices, counted[-1].usage.completion_tokens),
        client.completions.create(**text).choices[0].text,
        [c.choices[0].text for c in client.completions.create(stream=True, **text)],
        client.responses.create(**response).output_text,
        [
            (e.type, getattr(e, "delta", ""))
            for e in client.responses.create(stream=True, **response)
        ],
        client.embeddings.create(model="tiny", input=["one", "two"]).data,
        [model.id for model in client.models.list()],
    ]


def apis(gateway, server):
    client = connect(gateway)
    through, direct = answers(client), answers(connect(server))
    assert through == direct and all(through), (through, direct)

    errors = []
    for each in client, connect(server):
        try:
            each.completions.create(prompt="a private question" * 1000, **GREEDY)
        except openai.BadRequestError as error:
            errors.append(error.body)
    assert len(errors) == 2 and errors[0] == errors[1], errors

    # The server has one slot, and this answer would hold it for thousands of tokens.
    with client.completions.create(prompt="a", stream=True, logprobs=20, **GREEDY) as stream:
        next(stream)


def agents(gateway):
    tools = [{"type": "function", "function": {"name": "search", "parameters": {"type": "object"}}}]
    call_a_tool = {"max_tokens": 1, "logit_bias": {TOOL_CALL_TOKEN: 100}, "tools": tools}
    headers = {"Steplens-Rollout": "b", "Steplens-Step": "7", "Steplens-Group": "g"}
    for name, client, outcome in [
        ("a", connect(f"{gateway}/rollouts/a/step/7/group/g"), {"reward": 1}),
        ("b", connect(gateway, default_headers=headers), {"status": "aborted", "reward": 0}),
        ("c", connect(f"{gateway}/rollouts/c/step/7"), None),
    ]:
        messages = list(HELLO)
        for turn, stream in enumerate([False, True], 1):
            # The last agent has tracing of its own, which starts a trace for each call.
            traced = {} if outcome else {"traceparent": f"00-{turn:032x}-{turn:016x}-01"}
            reply = client.chat.completions.create(
                messages=messages, stream=stream, extra_headers=traced, **call_a_tool, **GREEDY
            )
            parts = [c.choices[0].delta for c in reply] if stream else [reply.choices[0].message]
            assert any(part.tool_calls for part in parts), parts
            time.sleep(TOOL_SECONDS)
            messages.append({"role": "user", "content": "nothing found"})
        client.chat.completions.create(messages=messages, max_tokens=4, **GREEDY)
        if outcome:
            with urllib.request.urlopen(
                f"{gateway}/rollouts/{name}", json.dumps(outcome).encode()
            ) as r:
                assert json.load(r) == {"id": name, "calls": 3}


def two_legs(gateway):
    client = connect(gateway)
    for model, want in [("tiny", "one two three"), ("terse", "one")]:
        reply = client.chat.completions.create(model=model, messages=HELLO)
        assert reply.choices[0].message.content == want, reply
        chunks = client.chat.completions.create(model=model, messages=HELLO, stream=True)
        assert "".join(chunk.choices[0].delta.content for chunk in chunks) == want


def dead(gateway):
    try:
        connect(gateway).chat.completions.create(messages=HELLO, **GREEDY)
    except openai.InternalServerError as error:
        assert (error.status_code, error.code) == (502, "upstream_unreachable"), error
    else:
        raise AssertionError("a dead server answered")


if __name__ == "__main__":
    {f.__name__: f for f in [apis, agents, two_legs, dead]}[sys.argv[1]](*sys.argv[2:])
