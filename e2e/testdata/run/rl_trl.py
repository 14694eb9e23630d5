"""TRL's trainers on a tiny random model. Usage: rl_trl.py GRPO|RLOO|AsyncGRPO [FAULT...]

A sleep in the model's one layer stands in for a GPU. The asynchronous trainer needs vLLM and
FlashAttention, so stand-ins take the place of its server, its weights' transfer and its attention.
"""

import asyncio
import itertools
import json
import os
import pathlib
import random
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from unittest import mock

import datasets
import tokenizers
import torch
import transformers
import trl
from stopwatch import timing

ALGORITHM, FAULTS = sys.argv[1], sys.argv[2:]
RANK, STEPS = int(os.environ.get("RANK", "0")), 16
TOOL_CALL = '<tool_call>\n{"name": "search", "arguments": {"query": "x"}}\n</tool_call><|im_end|>'
REWARD_SECONDS = 0.002 if ALGORITHM == "AsyncGRPO" and "slow-reward" not in FAULTS else 0.05
unit_tests = itertools.count(1)


def make_tokenizer():
    alphabet = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    core = tokenizers.Tokenizer(
        tokenizers.models.BPE({letter: i for i, letter in enumerate(alphabet)}, [])
    )
    core.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    core.decoder = tokenizers.decoders.ByteLevel()
    made = transformers.PreTrainedTokenizerFast(
        tokenizer_object=core, pad_token="<pad>", eos_token="<|im_end|>"
    )
    made.chat_template = (
        pathlib.Path(trl.__file__).parent / "chat_templates" / "qwen3.jinja"
    ).read_text()
    return made


def run_unit_tests(completions, **_):
    with timing("reward"):
        time.sleep(REWARD_SECONDS)
        if "stalls" in FAULTS and next(unit_tests) % 4 == 0:
            with timing("lost"):
                time.sleep(0.3 if ALGORITHM == "AsyncGRPO" else 1)  # stalls
    return [random.random() for _ in completions]


async def ask_judge(completions, **_):
    with timing("reward"):
        await asyncio.sleep(REWARD_SECONDS / 2)
    return [0.0] * len(completions)


def search(query: str) -> str:
    """Searches.

    Args:
        query: What for.
    """
    with timing("tool calls"):
        time.sleep(0.04)
    return query


def script_answers(model, tokenizer):
    """Has each answer end at a planned length, and with tools begin by calling one."""
    generate, lengths, turns = model.generate, random.Random(RANK), itertools.count()

    def planned(input_ids, **options):
        if "tools" in FAULTS and next(turns) % 2 == 0:
            return torch.cat(
                [input_ids, torch.tensor([tokenizer.encode(TOOL_CALL)] * len(input_ids))], dim=1
            )
        ends = [
            lengths.randint(12, 16) + (2 * next(turns) if "growing" in FAULTS else 0)
            for _ in input_ids[:1]
        ]
        ends += [lengths.randint(8, ends[0]) for _ in input_ids[1:]]
        if "tail" in FAULTS and lengths.random() < 0.3:
            ends[0] = 80

        def end_in_time(ids, scores):
            scores[:, tokenizer.eos_token_id] = torch.where(
                torch.tensor(ends) <= ids.size(1) - input_ids.size(1) + 1, 1e9, -1e9
            )
            return scores

        with timing("generation"):
            return generate(input_ids=input_ids, logits_processor=[end_in_time], **options)

    model.generate = planned


def serve_completions(tokenizer):
    """Returns the URL of a stand-in for vLLM."""
    seconds = 0.2 if "starved" in FAULTS else 0.02

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            prompt = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["prompt"]
            calls_tool = "tools" in FAULTS and "<tool_response>" not in tokenizer.decode(prompt)
            ids = tokenizer.encode(TOOL_CALL if calls_tool else "An answer.<|im_end|>")
            time.sleep(seconds)
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(
                json.dumps(
                    {
                        "choices": [
                            {"token_ids": ids, "logprobs": {"token_logprobs": [-5.0] * len(ids)}}
                        ]
                    }
                ).encode()
            )

        def log_message(self, *_):
            pass

    ThreadingHTTPServer.request_queue_size = 64
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return f"http://127.0.0.1:{server.server_port}"


def stand_in_for_gpus():
    from trl.trainer import async_grpo_trainer as module

    def send_weights(_):
        with timing("weight_sync"):
            time.sleep(0.2 if "slow-sync" in FAULTS else 0.002)

    module.WeightTransferClient = mock.Mock(return_value=mock.Mock(send_weights=send_weights))
    module._flash_attn = lambda _: mock.Mock(flash_attn_varlen_func=lambda query, *_, **__: query)
    module.get_peak_flops_per_device = lambda *_: None


def main():
    tokenizer = make_tokenizer()
    sizes = {
        "hidden_size": 16,
        "intermediate_size": 32,
        "num_hidden_layers": 1,
        "num_attention_heads": 2,
    }
    ids = {
        "pad_token_id": tokenizer.pad_token_id,
        "eos_token_id": tokenizer.eos_token_id,
        "bos_token_id": None,
    }
    model = transformers.LlamaForCausalLM(
        transformers.LlamaConfig(vocab_size=len(tokenizer), **sizes, **ids)
    )
    seconds = 0.025 if "slow-rank" in FAULTS and RANK == 1 else 0.01
    options = {"per_device_train_batch_size": 8, "beta": 0.0}
    if ALGORITHM == "AsyncGRPO":
        seconds = 0.3
        stand_in_for_gpus()
        budget = 4096 if "tools" in FAULTS else 400
        options = {"token_budget": budget, "max_concurrent_rollouts": 8, "score_centering": False}
        options["vllm_server_base_url"] = serve_completions(tokenizer)
    else:
        script_answers(model, tokenizer)
    if "own-reference" in FAULTS:
        options["num_iterations"] = 2
    model.model.layers[0].register_forward_pre_hook(lambda *_: time.sleep(seconds))
    quiet = {
        "use_cpu": True,
        "bf16": False,
        "report_to": [],
        "disable_tqdm": True,
        "save_strategy": "no",
    }
    arguments = getattr(trl, f"{ALGORITHM}Config")(
        "out",
        max_steps=STEPS,
        num_generations=4,
        max_completion_length=256,
        gradient_checkpointing=False,
        **quiet,
        **options,
    )
    prompts = datasets.Dataset.from_dict(
        {"prompt": [[{"role": "user", "content": f"{i:03}"}] for i in range(256)]}
    )
    trainer = getattr(trl, f"{ALGORITHM}Trainer")(
        model=model,
        reward_funcs=[run_unit_tests, ask_judge],
        args=arguments,
        train_dataset=prompts,
        processing_class=tokenizer,
        **({"tools": [search]} if "tools" in FAULTS else {}),
    )
    if ALGORITHM == "GRPO":
        time_tool_loop(trainer)
    trainer.train()


def time_tool_loop(trainer):
    """Beside the calls, that loop renders their results as tokens and generates the later turns."""
    loop, turn = trainer._tool_call_loop, timing("later turns")(trainer._generate_single_turn)

    def timed(*arguments):
        with timing("tool loop"), mock.patch.object(trainer, "_generate_single_turn", turn):
            return loop(*arguments)

    trainer._tool_call_loop = timed


if __name__ == "__main__":
    main()
