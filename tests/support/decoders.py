"""Small decoders with random weights, as ONNX Runtime's builder and optimum lay them out."""

import numpy as np
import onnxruntime
import tokenizers

from support.onnx_models import make_model, node

VOCABULARY, HEADS, SHARED, SIZE, LAYERS = 50, 4, 2, 16, 2
CARRY = {
    f"past_key_values.{n}.{kind}": f"present.{n}.{kind}"
    for n in range(LAYERS)
    for kind in ("key", "value")
}


def decoder(grouped=True, dtype=np.float32, **attention):
    """With GroupQueryAttention if `grouped`, and otherwise with Concat, MatMul and Softmax."""
    random, width = np.random.default_rng(0), HEADS * SIZE
    shapes = {"table": (VOCABULARY, width), "head": (width, VOCABULARY), "places": (700, width)}
    for n in range(LAYERS):
        shared = (SHARED if grouped else HEADS) * SIZE
        shapes |= {f"wq{n}": (width, width), f"wk{n}": (width, shared), f"wv{n}": (width, shared)}
    weights = {
        name: (random.normal(size=shape) / 4).astype(dtype) for name, shape in shapes.items()
    }
    weights |= {"one": np.array([1]), "second": np.array(1)}
    inputs = {
        "input_ids": ("int64", ["batch", "new"]),
        "attention_mask": ("int64", ["batch", "all"]),
    }
    inputs |= dict.fromkeys(CARRY, (dtype, ["batch", SHARED if grouped else HEADS, "past", SIZE]))
    nodes = [
        node("Gather", "table input_ids", "words"),
        node("Shape", "attention_mask", "shape"),
        node("Gather", "shape second", "total"),
        *(_lengths(weights, dtype) if grouped else _mask(weights, inputs, dtype)),
    ]
    for n in range(LAYERS):
        nodes += [node("MatMul", f"x{n} w{kind}{n}", f"{kind}{n}") for kind in "qkv"]
        nodes += _grouped(n, attention) if grouped else _plain(n)
        nodes += [node("Add", f"x{n} y{n}", f"sum{n}"), node("Tanh", f"sum{n}", f"x{n + 1}")]
    nodes.append(node("MatMul", f"x{LAYERS} head", "logits"))
    model = make_model(nodes, inputs, ["logits", *CARRY.values()], weights)
    model.opset_import.add(domain="com.microsoft", version=1)
    return model


def save_decoder(folder):
    """With a tokenizer of the words w0, w1 and so on. From w10 on, each ends in an escape."""
    folder.mkdir()
    (folder / "model.onnx").write_bytes(decoder().SerializeToString())
    words = {f"w{n}" + "\x1b" * (n >= 10): n for n in range(VOCABULARY)}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel(words, "w0"))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    tokenizer.save(str(folder / "tokenizer.json"))
    return folder


def _lengths(weights, dtype):
    angles = np.arange(700)[:, None] / 3.0 ** np.arange(SIZE // 2)
    weights |= {"cos": np.cos(angles).astype(dtype), "sin": np.sin(angles).astype(dtype)}
    return [
        node("Identity", "words", "x0"),
        node("ReduceSum", "attention_mask one", "lengths", keepdims=0),
        node("Sub", "lengths one", "wide_last"),
        node("Cast", "wide_last", "last", to=6),
        node("Cast", "total", "total32", to=6),
    ]


def _grouped(n, attributes):
    past, present = (f"{name}.{n}.key {name}.{n}.value" for name in ("past_key_values", "present"))
    attributes = {"num_heads": HEADS, "kv_num_heads": SHARED, "do_rotary": 1, **attributes}
    names = f"q{n} k{n} v{n} {past} last total32 cos sin", f"y{n} {present}"
    return [node("GroupQueryAttention", *names, domain="com.microsoft", **attributes)]


def _mask(weights, inputs, dtype):
    inputs["position_ids"] = ("int64", ["batch", "new"])
    weights |= {"zero": np.array(0), "axes": np.array([1, 3]), "hidden": np.array(-np.inf, dtype)}
    weights |= {"apart": np.array([0, 0, HEADS, SIZE]), "joined": np.array([0, 0, HEADS * SIZE])}
    return [
        node("Gather", "places position_ids", "place"),
        node("Add", "words place", "x0"),
        node("Range", "zero total second", "columns"),
        node("Unsqueeze", "position_ids axes", "rows"),
        node("LessOrEqual", "columns rows", "is_seen"),
    ]


def _plain(n):
    nodes = []
    for kind in "qkv":
        nodes.append(node("Reshape", f"{kind}{n} apart", f"{kind}{n}r"))
        nodes.append(node("Transpose", f"{kind}{n}r", f"{kind}{n}t", perm=[0, 2, 1, 3]))
    return [
        *nodes,
        node("Concat", f"past_key_values.{n}.key k{n}t", f"present.{n}.key", axis=2),
        node("Transpose", f"present.{n}.key", f"keys{n}", perm=[0, 1, 3, 2]),
        node("Concat", f"past_key_values.{n}.value v{n}t", f"present.{n}.value", axis=2),
        node("MatMul", f"q{n}t keys{n}", f"scores{n}"),
        node("Where", f"is_seen scores{n} hidden", f"masked{n}"),
        node("Softmax", f"masked{n}", f"weights{n}"),
        node("MatMul", f"weights{n} present.{n}.value", f"mixed{n}"),
        node("Transpose", f"mixed{n}", f"back{n}", perm=[0, 2, 1, 3]),
        node("Reshape", f"back{n} joined", f"y{n}"),
    ]


class Peer:
    """ONNX Runtime, with the cache carried by hand."""

    def __init__(self, proto, batch=1, room=0):
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 4
        self._session = onnxruntime.InferenceSession(proto.SerializeToString(), options)
        specs = {x.name: x for x in self._session.get_inputs()}
        self.has_positions, past = "position_ids" in specs, specs[next(iter(CARRY))]
        dtype = np.float16 if "16" in past.type else np.float32
        self.state = dict.fromkeys(CARRY, np.zeros((batch, past.shape[1], room, SIZE), dtype))

    def inputs(self, ids, mask):
        inputs = {"input_ids": np.array(ids), "attention_mask": np.array(mask)}
        if self.has_positions:
            places = np.arange(len(mask[0]))[-len(ids[0]) :]
            inputs["position_ids"] = np.tile(places, (len(ids), 1))
        return inputs

    def __call__(self, inputs):
        logits, *present = self._session.run(None, inputs | self.state)
        self.state = dict(zip(CARRY, present, strict=True))
        return dict(zip(["logits", *CARRY.values()], [logits, *present], strict=True))

    def greedy(self, prompt, count):
        tokens, new = [], list(prompt)
        for _ in range(count):
            logits = self(self.inputs([new], [[1] * (len(prompt) + len(tokens))]))["logits"]
            tokens += (new := [int(logits[0, -1].argmax())])
        return tokens
