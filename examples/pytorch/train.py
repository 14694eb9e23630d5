"""A plain PyTorch job on one CPU, which knows nothing of steplens. One of its lines is slow.

steplens run -- python examples/pytorch/train.py
"""

import difflib

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

STEPS, BATCH, LENGTH, WORDS, WIDTH = 80, 16, 256, 64, 192


def compute_metrics(predicted: list[list[int]], expected: list[list[int]]) -> float:
    total = 0.0
    for guess, truth in zip(predicted, expected, strict=True):
        total += difflib.SequenceMatcher(None, guess * 4, truth * 4, autojunk=False).ratio()
    return total / len(expected)


def main() -> None:
    torch.manual_seed(0)
    torch.set_num_threads(1)
    layers = nn.Embedding(WORDS, WIDTH), nn.Linear(WIDTH, WIDTH), nn.GELU(), nn.Linear(WIDTH, WORDS)
    model = nn.Sequential(*layers)
    optimizer = torch.optim.AdamW(model.parameters())
    texts = TensorDataset(torch.randint(WORDS, (STEPS * BATCH, LENGTH)))

    similarity = 0.0
    for (tokens,) in DataLoader(texts, BATCH):
        logits = model(tokens)
        torch.autograd.backward(nn.functional.cross_entropy(logits.flatten(0, 1), tokens.flatten()))
        similarity = compute_metrics(logits.argmax(-1).tolist(), tokens.tolist())
        optimizer.step()
        optimizer.zero_grad()
    print(f"similarity {similarity:.2f}")


if __name__ == "__main__":
    main()
