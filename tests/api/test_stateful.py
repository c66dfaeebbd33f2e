"""`Model.stateful` and `plait.generate`, against ONNX Runtime with the state carried by hand."""

import copy
import json
from functools import cache

import numpy as np
import onnx
import pytest

import plait
from plait.api.sampling import Sampler
from support.decoders import CARRY, VOCABULARY, Peer, decoder
from support.onnx_models import make_model, node

SLOW = pytest.mark.conformance
KINDS = {
    "grouped": {},
    "plain": {"grouped": False},
    "float16": {"grouped": False, "dtype": np.float16},
    "windowed": {"local_window_size": 5, "sliding_window_cache": 1},
}


@cache
def loaded(kind):
    proto = decoder(**KINDS[kind])
    return proto, plait.load(proto)


def address(array):
    return array.__array_interface__["data"][0]


@pytest.mark.parametrize("kind", ["grouped", "plain", pytest.param("float16", marks=SLOW)])
def test_a_cache_grows_in_place(kind):
    (proto, model), random = loaded(kind), np.random.default_rng(0)
    step, tolerance = model.stateful(CARRY), 3e-2 if kind == "float16" else 1e-4
    for _ in range(2):
        peer, total, places = Peer(proto), 0, set()
        for count in (7, 1, 2, 3, 4, 30, *[1] * 40):
            total += count
            inputs = peer.inputs(random.integers(0, VOCABULARY, (1, count)), [[1] * total])
            actual = step(inputs)
            for name, expected in peer(inputs).items():
                np.testing.assert_allclose(actual[name], expected, 0, tolerance, strict=True)
            places.add(address(actual["present.1.value"]))
        assert len(places) == 2 and not actual["present.0.key"].flags.writeable
        step.reset()


def test_rows_of_different_lengths_and_a_given_past():
    (_, model), random = loaded("grouped"), np.random.default_rng(0)
    step, mask = model.stateful(CARRY), [[1] * 6, [1, 1, 0, 0, 0, 0]]
    state = dict.fromkeys(CARRY, np.full((2, 2, 3, 16), np.nan, np.float32))  # never to be read
    given, count = state, 6
    for _ in range(4):
        inputs = {"input_ids": random.integers(0, 9, (2, count)).tolist(), "attention_mask": mask}
        actual, expected = step(inputs | given), model(inputs | state)
        for name in expected:
            np.testing.assert_allclose(actual[name], expected[name], 0, 1e-5, equal_nan=False)
        state, given, count = {past: expected[new] for past, new in CARRY.items()}, {}, 1
        mask = [[1, *row] for row in mask]


def test_a_failed_call_leaves_the_state():
    proto, model = loaded("plain")
    step, peer = model.stateful(CARRY), Peer(proto)
    step(first := peer.inputs([[1, 2]], [[1, 1]]))
    with pytest.raises(IndexError):
        step(peer.inputs([[VOCABULARY]], [[1] * 3]))
    with pytest.raises(plait.InputError, match="missing input 'attention_mask'"):
        step(input_ids=[[3]], position_ids=[[2]])
    peer(first)
    second = peer.inputs([[3]], [[1] * 3])
    np.testing.assert_allclose(step(second)["logits"], peer(second)["logits"], 0, 1e-4)


def test_repeat_grows_a_cache_too():
    proto, model = loaded("plain")
    peer = Peer(proto)
    feed, first = [peer.inputs([[n]], [[1] * (n + 1)]) for n in range(20)], dict(peer.state)
    actual = model.repeat(20, first, CARRY, feed, collect=["logits"])
    steps = [peer(item) for item in feed]
    expected = steps[-1] | {"logits": np.stack([step["logits"] for step in steps])}
    for name, value in expected.items():
        np.testing.assert_allclose(actual[name], value, 0, 1e-4, strict=True)
    assert actual["present.0.key"].flags.writeable
    with pytest.raises(plait.RunError, match=r"ended early \(after 20 steps of 21\)"):
        model.repeat(21, first, CARRY, feed)


def test_a_state_that_does_not_grow_starts_as_zeros():
    inputs = dict.fromkeys(["x", "sum"], ("float32", ["n", 2]))
    model = plait.load(make_model([node("Add", "x sum", "next")], inputs, ["next"]))
    first, second = (model.stateful({"sum": "next"}) for _ in range(2))
    x = np.ones((3, 2), np.float32)
    assert [first(x=x)["next"][2, 1] for _ in range(3)] == [1, 2, 3]
    assert second(x=x, sum=10 * x)["next"][0, 0] == 11
    first.reset()
    assert first(x=x[:1])["next"].tolist() == [[1, 1]]
    with pytest.raises(plait.InputError, match="nxt"):
        model.stateful({"sum": "nxt"})


@SLOW
@pytest.mark.parametrize("room", [5, 8])
def test_a_windowed_cache_is_laid_out_as_onnx_runtime_has_it(room):
    (proto, model), random = loaded("windowed"), np.random.default_rng(0)
    peer, total = Peer(proto, room=room), 0
    for count in (3, 1, 1, 1, 11, 2, *[1] * 6):
        total += count
        inputs = peer.inputs(random.integers(0, VOCABULARY, (1, count)), [[1] * total])
        actual, expected = model(inputs | peer.state), peer(inputs)
        np.testing.assert_allclose(actual["logits"], expected["logits"], 0, 1e-4)
        keys = [x["present.1.key"][:, :, : min(total, 5)] for x in (actual, expected)]
        np.testing.assert_allclose(*keys, 0, 1e-4)


@pytest.mark.parametrize("kind", ["grouped", pytest.param("windowed", marks=SLOW)])
def test_greedy_decoding_after_a_prompt_in_chunks(kind):
    proto, model = loaded(kind)
    for length in (1, 600):
        prompt = np.random.default_rng(length).integers(0, VOCABULARY, length)
        expected = Peer(proto, room=5 * (kind == "windowed")).greedy(prompt, 12)
        assert list(plait.generate(model, prompt, 12)) == expected
    stop = expected[5]
    assert list(plait.generate(model, prompt, 12, stop={stop})) == expected[: expected.index(stop)]


def test_a_cache_starts_empty_though_its_length_is_named_as_the_prompts():
    proto = decoder(grouped=False)
    for past in (x for x in proto.graph.input if x.name in CARRY):
        past.type.tensor_type.shape.dim[2].dim_param = "new"
    expected = Peer(proto).greedy([1, 17, 4], 8)
    assert list(plait.generate(plait.load(proto), [1, 17, 4], 8)) == expected


@pytest.mark.parametrize("fork", [copy.copy, copy.deepcopy])
def test_a_copy_has_a_state_of_its_own(fork):
    inputs = {"past": ("float32", ["length"]), "x": ("float32", ["n"])}
    model = plait.load(make_model([node("Concat", "past x", "all", axis=0)], inputs, ["all"], {}))
    first = model.stateful({"past": "all"})
    first(x=[1.0])
    second = fork(first)
    first(x=[2.0])
    assert second(x=[9.0])["all"].tolist() == [1, 9]
    assert first(x=[3.0])["all"].tolist() == [1, 2, 3]


def test_a_decoder_may_keep_its_own_last_logits():
    proto, declared = decoder(), onnx.helper.make_tensor_value_info
    expected, graph = Peer(proto).greedy([1, 2, 3], 6), proto.graph
    graph.input.append(declared("num_logits_to_keep", onnx.TensorProto.INT64, [1]))
    graph.output[0].CopyFrom(declared("logits", onnx.TensorProto.FLOAT, [None, None, VOCABULARY]))
    graph.initializer.append(onnx.numpy_helper.from_array(np.array([2**63 - 1]), "end"))
    hidden = graph.node.pop().input[0]
    graph.node.append(node("Neg", "num_logits_to_keep", "start"))
    graph.node.append(node("Slice", f"{hidden} start end one", "kept"))
    graph.node.append(node("MatMul", "kept head", "logits"))
    assert list(plait.generate(plait.load(proto), [1, 2, 3], 6)) == expected


def test_a_second_load_needs_no_compiler_and_stops_where_the_folder_says(tmp_path):
    onnx.save(decoder(), tmp_path / "model.onnx")
    expected = list(plait.generate(plait.load(tmp_path / "model.onnx"), [1, 2, 3], 8))
    (tmp_path / "generation_config.json").write_text(json.dumps({"eos_token_id": [expected[3]]}))
    before = plait.stats().graphs_compiled
    again = plait.load(tmp_path / "model.onnx")
    assert list(plait.generate(again, [1, 2, 3], 8)) == expected[: expected.index(expected[3])]
    assert list(plait.generate(again, [1, 2, 3], 8, stop=())) == expected
    assert plait.stats().graphs_compiled == before


@SLOW
@pytest.mark.parametrize("options", [{"device": "cuda"}, {"control": "native"}], ids=str)
def test_other_settings_generate_the_same(options, simulated_gpu):
    proto = decoder()
    tokens = plait.generate(plait.load(proto, **options), [1, 2, 3], 4)
    assert list(tokens) == Peer(proto).greedy([1, 2, 3], 4)


def test_a_seed_repeats_a_sample():
    _, model = loaded("grouped")
    runs = [list(plait.generate(model, [1], 20, temperature=2, seed=n)) for n in (0, 0, 1)]
    assert runs[0] == runs[1] != runs[2]


@pytest.mark.parametrize(
    ("temperature", "top_k", "top_p", "shares"),
    [
        (1, None, None, [0.1, 0.4, 0.2, 0.3]),
        (0.5, None, None, [1 / 30, 16 / 30, 4 / 30, 9 / 30]),
        (1, 2, None, [0, 4 / 7, 0, 3 / 7]),
        (1, 9, 0.75, [0, 4 / 9, 2 / 9, 3 / 9]),
        (1, None, 1e-9, [0, 1, 0, 0]),
    ],
)
def test_samples_follow_the_distribution(temperature, top_k, top_p, shares):
    sampler, random = Sampler(temperature, top_k, top_p), np.random.default_rng(0)
    tokens = [sampler.choose(np.log([0.1, 0.4, 0.2, 0.3]), random) for _ in range(3000)]
    np.testing.assert_allclose(np.bincount(tokens, minlength=4) / 3000, shares, 0.2)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"tokens": []}, "is empty"),
        ({"tokens": "text"}, "tokenizer"),
        ({"tokens": [[1], [2]]}, "one prompt"),
        ({"tokens": [1.5]}, "float64"),
        ({"tokens": [-1]}, "holds -1"),
        ({"tokens": [50]}, "has only 50"),
        ({"max_new_tokens": -1}, "max_new_tokens"),
        ({"temperature": float("nan")}, "temperature"),
        ({"top_k": 0}, "top_k"),
        ({"top_p": 0}, "top_p"),
        ({"stop": 2}, "collection"),
    ],
)
def test_bad_arguments_are_refused_at_once(arguments, message):
    with pytest.raises((TypeError, ValueError, plait.InputError), match=message):
        plait.generate(loaded("grouped")[1], **{"tokens": [1], "max_new_tokens": 1, **arguments})
