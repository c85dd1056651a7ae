"""Libraries that take a range of sizes."""

import json
import os

import pytest
import torch
from launch import command, program
from torch import nn, randn
from torch.export import Dim
from torch.testing import assert_close

import braze

BATCH, LENGTH = Dim("batch", min=1, max=16), Dim("length", min=2, max=64)


class Encoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.places = nn.Embedding(50, 32), nn.Parameter(randn(64, 32))
        self.mix, self.head = nn.Linear(32, 96), nn.Linear(32, 3)

    def forward(self, ids, mask):
        x = self.words(ids) + self.places[: ids.shape[1]]
        heads = self.mix(x).unflatten(-1, (3, 2, 16)).permute(2, 0, 3, 1, 4)
        mixed = nn.functional.scaled_dot_product_attention(*heads, attn_mask=mask[:, None, None])
        x = x + mixed.transpose(1, 2).flatten(2)
        return x[:, 1:], self.head(x.sum(1) / x.shape[1] + x[:, -1])


def request(batch, length):
    return torch.randint(50, (batch, length)), torch.arange(length) < torch.randint(1, length + 1, (batch, 1))


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    torch.manual_seed(0)
    model, path = Encoder().requires_grad_(False), tmp_path_factory.mktemp("dynamic") / "encoder.so"
    braze.export(
        model, request(3, 10), path, dynamic_shapes=({0: BATCH, 1: Dim("length", min=3, max=64)},) * 2
    )
    return model, path


def test_all_sizes_in_range(exported):
    model, path = exported
    library = braze.load(path)
    assert [spec.shape for spec in (*library.inputs, *library.outputs)] == [
        (-1, -1),
        (-1, -1),
        (-1, -1, 32),
        (-1, 3),
    ]
    for size in [(batch, length) for batch in (1, 2, 3, 16) for length in (3, 4, 16, 17, 33, 64)]:
        inputs = request(*size)
        assert_close(library(*inputs), model(*inputs), atol=1e-4, rtol=1e-4)


def test_new_weights_reach_every_variant(exported):
    library, other = braze.load(exported[1]), Encoder().requires_grad_(False)
    calls = [request(1, 5), request(4, 9)]
    for inputs in calls:
        library(*inputs)
    library.load_state_dict(other.state_dict())
    for inputs in calls:
        assert_close(library(*inputs), other(*inputs), atol=1e-4, rtol=1e-4)


def test_other_sizes_and_bad_values_are_refused(exported):
    library = braze.load(exported[1])
    ids, mask = request(2, 8)
    for inputs, message in [
        (request(17, 8), "dim 0 of input 'ids' is 17, but the library takes 1 to 16"),
        (request(2, 2), "dim 1 of input 'ids' is 2, but the library takes 3 to 64"),
        ((ids[:0], mask[:0]), "is 0, but the library takes 1 to 16"),
        ((ids, mask[:, :7]), "dim 1 of input 'mask' is 7, but an earlier dim makes it 8, through 'length'"),
        ((ids[0], mask), "another rank"),
        ((ids.int(), mask), r"is i32\[2,8\], but the library has i64\[2,8\]"),
        ((ids + 50, mask), "index out of range"),
        ((ids[:1] + 50, mask[:1]), "index out of range"),
    ]:
        with pytest.raises(RuntimeError, match=message):
            library(*inputs)


def test_from_c(exported, tmp_path):
    model, path = exported
    (tmp_path / "main.c").write_text("""
#include <stdio.h>
#include "encoder.h"
int main(void) {
  braze_model* model = encoder_create(ENCODER_FORMAT, 1);
  int64_t ids[] = {1, 2, 3, 4, 5}, shape[] = {1, 5}, states_shape[3], scores_shape[2];
  uint8_t mask[] = {1, 1, 1, 1, 0};
  float states[4 * 32], scores[3];
  braze_tensor in[] = {encoder_inputs(0)[0], encoder_inputs(0)[1]};
  braze_tensor out[] = {encoder_outputs(0)[0], encoder_outputs(0)[1]};
  in[0].shape = in[1].shape = shape;
  if (encoder_output_shape(in, 2, 0, states_shape) || encoder_output_shape(in, 2, 1, scores_shape)) return 1;
  if (!encoder_output_shape(in, 2, 2, scores_shape)) return 2;
  in[0].data = ids, in[1].data = mask, out[0].data = states, out[1].data = scores;
  if (!encoder_run(model, in, 2, out, 2)) return 3;
  out[0].shape = states_shape, out[1].shape = scores_shape;
  if (encoder_run(model, in, 2, out, 2)) return 4;
  printf("[%d, %f, %f, %f]", (int)states_shape[1], scores[0], scores[1], scores[2]);
  encoder_destroy(model);
  return 0;
}
""")
    program(os.environ.get("CC", "cc"), tmp_path / "main.c", "-I", path.parent, path, "-o", tmp_path / "main")
    length, *scores = json.loads(program(tmp_path / "main"))
    assert length == 4
    wanted = model(torch.arange(1, 6)[None], torch.arange(5)[None] < 4)[1]
    assert_close(torch.tensor([scores]), wanted, atol=1e-4, rtol=1e-4)


def test_the_ranges_of_a_pt2(tmp_path):
    model = nn.Sequential(nn.Conv2d(3, 8, 3, 2, 1), nn.ReLU(), nn.MaxPool2d(2)).requires_grad_(False)
    shapes = (
        {0: Dim("batch", max=5), 2: 4 * Dim("rows", min=2, max=20), 3: 4 * Dim("columns", min=2, max=20)},
    )
    torch.export.save(
        torch.export.export(model, (randn(2, 3, 16, 24),), dynamic_shapes=shapes), tmp_path / "a.pt2"
    )
    command("compile", tmp_path / "a.pt2", "-o", tmp_path / "a.so")
    library = braze.load(tmp_path / "a.so")
    for size in [(1, 3, 8, 8), (5, 3, 80, 12), (3, 3, 20, 44)]:
        assert_close(library(x := randn(size)), model(x))
    with pytest.raises(RuntimeError, match="is 18, but the library takes 8 to 80 in steps of 4"):
        library(randn(2, 3, 18, 16))
    assert "8 to 80 in steps of 4" in command("inspect", tmp_path / "a.so")


class Calling(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def test_automatic_dims(tmp_path):
    braze.export(
        Calling(lambda x: x.softmax(0)), randn(4, 3), tmp_path / "a.so", dynamic_shapes=({0: Dim.AUTO},)
    )
    for rows in (1, 2, 1000):
        assert_close(braze.load(tmp_path / "a.so")(x := randn(rows, 3)), x.softmax(0))


@pytest.mark.parametrize(
    ("function", "dim", "message"),
    [
        (lambda x: x * 2 if x.shape[0] == 37 else x + 1, LENGTH, "Constraints violated"),
        (lambda x: x * 2 if x.shape[0] == 37 else x + 1, Dim.AUTO, "Constraints violated"),
        (lambda x: x * x.shape[0] ** -0.5, LENGTH, "a number that changes with them"),
        (lambda x: x.roll(1, 0), LENGTH, "cannot generate aten::roll"),
    ],
)
def test_what_would_be_wrong_for_some_size_is_refused(function, dim, message, tmp_path):
    with pytest.raises(Exception, match=message):
        braze.export(Calling(function), randn(4, 3), tmp_path / "a.so", dynamic_shapes=({0: dim},))
    assert not list(tmp_path.iterdir())


def test_it_takes_a_module_and_a_processor(tmp_path):
    with pytest.raises(TypeError, match="needs a module"):
        braze.export(torch.sin, randn(4), tmp_path / "a.so", dynamic_shapes=({0: BATCH},))
    with pytest.raises(ValueError, match="only for a CPU"):
        braze.export(
            nn.ReLU(), randn(4), tmp_path / "a.so", dynamic_shapes=({0: BATCH},), target="cuda:sm_90"
        )
