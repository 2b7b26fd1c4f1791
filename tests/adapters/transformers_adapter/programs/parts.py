"""Small models and data, with every source of randomness that programs commonly have."""

import hashlib
import random

import numpy as np
import torch
import transformers

WIDTH = 8


class Net(torch.nn.Module):
    def __init__(self, tied=False):
        super().__init__()
        self.layers = torch.nn.Sequential(
            torch.nn.Linear(WIDTH, WIDTH),
            torch.nn.Dropout(0.3),
            torch.nn.Tanh(),
            torch.nn.Linear(WIDTH, WIDTH),
        )
        if tied:
            self.layers[3].weight = self.layers[0].weight

    def forward(self, x, labels):
        logits = self.layers(x)
        return {"loss": (logits - labels).square().mean(), "logits": logits}


def row(index):
    x = torch.sin(torch.arange(WIDTH) * (index + 1.0))
    return {"x": x, "labels": x.flip(0)}


class Rows(torch.utils.data.Dataset):
    def __init__(self, length):
        self.length = length
        self.reads = 0

    def __len__(self):
        return self.length

    def __getitem__(self, index):
        self.reads += 1
        return row(index)


class Augmented(Rows):
    def __init__(self, length):
        super().__init__(length)
        self.own = np.random.default_rng(1)

    def __getitem__(self, index):
        noise = torch.rand(WIDTH) + random.random() + np.random.rand() + self.own.random()
        return row(index) | {"x": row(index)["x"] + noise / 10}


class Stream(torch.utils.data.IterableDataset):
    """It has no length, shuffles itself, and ends before the training does."""

    def __init__(self, length):
        self.length = length

    def __iter__(self):
        for index in random.sample(range(self.length), self.length):
            yield row(index) | {"labels": torch.rand(WIDTH)}


def digest(model):
    tensors = (getattr(one, "full_tensor", one.detach)() for one in model.parameters())
    return hashlib.sha256(b"".join(one.detach().numpy().tobytes() for one in tensors)).hexdigest()


def arguments(output, **settings):
    defaults = {
        "per_device_train_batch_size": 2,
        "learning_rate": 0.01,
        "logging_steps": 3,
        "save_steps": 4,
        "use_cpu": True,
        "report_to": "none",
        "disable_tqdm": True,
        "dataloader_pin_memory": False,
        "ddp_find_unused_parameters": False,
    }
    return defaults | {"output_dir": str(output)} | settings


def gpt2():
    sizes = {"vocab_size": 16, "n_positions": 8, "n_head": 2, "n_embd": 16, "n_layer": 1}
    return transformers.GPT2LMHeadModel(
        transformers.GPT2Config(bos_token_id=0, eos_token_id=0, **sizes)
    )


def tokens(length):
    rows = (torch.arange(length * 8) % 13).view(length, 8)
    return [{"input_ids": one, "labels": one} for one in rows]
