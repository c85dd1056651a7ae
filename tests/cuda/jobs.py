"""The steps that are timed on a GPU: the benchmarks' workloads, and larger ones under autocast."""

from dataclasses import dataclass, replace
from functools import partial

import torch
import torchvision
from torch import nn, optim, randint
from workloads import WORKLOADS, Classifier, Workload, images


@dataclass(frozen=True)
class Job:
    work: Workload
    autocasts: bool = False
    channels_last: bool = False

    def place(self, thing):
        if self.channels_last and not (torch.is_tensor(thing) and thing.dim() < 4):
            thing = thing.to(memory_format=torch.channels_last)
        return thing.cuda()

    def model(self):
        return self.place(self.work.model()).train(self.work.optimizer is not None)

    def batch(self):
        return [self.place(tensor) for tensor in self.work.batch()]

    def step(self, model, wrap=lambda forward: forward, **settings):
        """`wrap` gets the forward pass with its loss, and the optimizer gets the settings."""

        def forward(x, *targets):
            with torch.autocast("cuda", torch.bfloat16, enabled=self.autocasts, cache_enabled=False):
                return self.work.loss(model(x), *targets) if targets else model(x)

        forward = wrap(forward)
        if self.work.optimizer is None:
            return torch.no_grad()(forward)
        optimizer = self.work.optimizer(model.parameters(), **settings)

        def train(x, y):
            optimizer.zero_grad()
            loss = forward(x, y)
            loss.backward()
            optimizer.step()
            return loss.detach()

        return train


def bert(layers=12):
    from transformers import BertConfig, BertForSequenceClassification

    return Classifier(BertForSequenceClassification(BertConfig(num_hidden_layers=layers)))


def gpt2(layers=12):
    from transformers import GPT2Config, GPT2LMHeadModel

    rates = dict.fromkeys(("attn_pdrop", "embd_pdrop", "resid_pdrop"), 0.0)
    model = GPT2LMHeadModel(GPT2Config(n_layer=layers, vocab_size=50304, use_cache=False, **rates))
    return nn.Sequential(Classifier(model), nn.Flatten(0, 1))


def vit():
    model = torchvision.models.vit_b_16()
    model.heads.head.reset_parameters()
    return model


def texts(count, length, targets, classes):
    return lambda: (randint(30000, (count, length)), randint(classes, (targets,)))


JOBS = {
    **{name: Job(work) for name, work in WORKLOADS.items()},
    "resnet50-cifar-amp": Job(
        replace(WORKLOADS["resnet50-cifar"], batch=images(256, 3, 32, 100)), True, True
    ),
    "resnet50-amp": Job(
        Workload(torchvision.models.resnet50, images(64, 3, 224, 1000), partial(optim.SGD, momentum=0.9)),
        True,
        True,
    ),
    "vit-amp": Job(Workload(vit, images(32, 3, 224, 1000), partial(optim.AdamW, lr=1e-4)), True),
    "bert-amp": Job(Workload(bert, texts(32, 128, 32, 2), partial(optim.Adam, lr=1e-5)), True),
    "gpt2-amp": Job(Workload(gpt2, texts(8, 512, 8 * 512, 50257), partial(optim.AdamW, lr=1e-4)), True),
}
