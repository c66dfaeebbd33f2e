"""Training through `torch.compile(backend="plait")`, against eager mode."""

import copy

import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

pytestmark = pytest.mark.models


def convolutional():
    return nn.Sequential(
        nn.Conv2d(3, 8, 3, padding=1, bias=False),
        nn.BatchNorm2d(8),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Conv2d(8, 8, 3, 2, 1, groups=2),
        nn.GroupNorm(2, 8),
        nn.ConvTranspose2d(8, 4, 2, 2),
        nn.Dropout2d(0.2),
        nn.MaxPool2d(3, 2, 1),
        nn.AvgPool2d(2, 1, 1, count_include_pad=False),
        nn.AdaptiveAvgPool2d(2),
        nn.Flatten(),
        nn.Dropout(0.3),
        nn.Linear(16, 5),
    )


class Transformer(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(20, 16)
        self.layer = nn.TransformerEncoderLayer(16, 2, 32, 0.1, "gelu", batch_first=True)
        self.head = nn.Linear(16, 5)

    def forward(self, tokens):
        heads = self.layer(self.embed(tokens)).unflatten(2, (4, 4)).transpose(1, 2)
        shared = heads[:, ::2]
        x = F.scaled_dot_product_attention(heads, shared, shared, is_causal=True, enable_gqa=True)
        return checkpoint(self.head, x.transpose(1, 2).flatten(2), use_reentrant=False).mean(1)


def train(model, run, batches):
    torch.manual_seed(1)
    optimiser, history = torch.optim.SGD(model.parameters(), 0.1), []
    for x in batches:
        optimiser.zero_grad()
        loss = F.cross_entropy(run(x), torch.arange(len(x)) % 5)
        loss.backward()
        history.append((loss.detach(), [p.grad.clone() for p in model.parameters()]))
        optimiser.step()
    return history, model.state_dict()


@pytest.mark.parametrize(
    ("make", "batch"),
    [
        (convolutional, lambda: torch.randn(4, 3, 16, 16)),
        (Transformer, lambda: torch.randint(20, (4, 7))),
    ],
    ids=["convolutional", "transformer"],
)
def test_gradients_buffers_and_dropout_are_those_of_eager_mode(make, batch):
    model, batches = make(), [batch() for _ in range(3)]
    twin = copy.deepcopy(model)
    fast = torch.compile(model, backend="plait", fullgraph=True, options={"strict": True})
    assert_close(train(model, fast, batches), train(twin, twin, batches), atol=2e-5, rtol=1e-4)


def test_training_takes_dynamic_shapes_and_autocast():
    model = nn.Sequential(nn.Linear(8, 16), nn.LayerNorm(16), nn.SiLU(), nn.Linear(16, 5))
    twin, batches = copy.deepcopy(model), [torch.randn(n, 8) for n in (3, 6, 11)]
    fast = torch.compile(model, backend="plait", dynamic=True)
    ours, theirs = (torch.autocast("cpu", torch.bfloat16)(run) for run in (fast, twin))
    assert_close(train(model, ours, batches), train(twin, theirs, batches), atol=0.02, rtol=0.02)


def test_large_masks_leave_the_generator_where_eager_mode_does():
    def program(x):
        return F.dropout(x, 0.3), torch.rand(3), F.dropout(x.t(), 0.9), torch.randn(5)

    x, results = torch.randn(301, 257), []
    for run in (torch.compile(program, backend="plait"), program):
        torch.manual_seed(2)
        results.append((run(x), run(x), torch.rand(700)))
    assert_close(*results)


def test_draws_into_strided_tensors_are_those_of_eager_mode():
    def program(x):
        return (
            x.clone().t().bernoulli_(0.5),
            x.t().clone().bernoulli_(0.5),
            x.clone().t()[::2].bernoulli_(0.5),
            torch.bernoulli(x.t(), 0.5),
            x.t().bernoulli(0.5),
            x.t().bernoulli(),
            F.alpha_dropout(x.t(), 0.5, True),
            x.clone().t().normal_(),
            x.clone()[:, ::2].normal_(1, 2),
            x.clone().t()[::2].uniform_(),
        )

    x, results = torch.rand(6, 8), []
    for run in (torch.compile(program, backend="plait", fullgraph=True), program):
        torch.manual_seed(2)
        results.append(run(x))
    assert_close(*results, check_stride=True)


def test_a_checkpoint_drops_the_same_elements_again():
    def loss(x):
        y = checkpoint(lambda x: F.dropout(x).tanh(), x, use_reentrant=False)
        return F.adaptive_max_pool2d(y, (3, 2)).square().sum()

    x, gradients = torch.randn(2, 7, 5, requires_grad=True), []
    for run in (loss, torch.compile(loss, backend="plait", options={"strict": True})):
        torch.manual_seed(1)
        gradients += torch.autograd.grad(run(x), x)
    assert_close(*gradients)
