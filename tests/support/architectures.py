"""Architectures from transformers, with small configurations and seeded random weights."""

import torch
import transformers

_LAYERS = {"num_hidden_layers": 1, "num_attention_heads": 4, "intermediate_size": 48}
_ENCODER = {"hidden_size": 32, **_LAYERS}
_TEXT = {"vocab_size": 99, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
_DECODER = {**_ENCODER, **_TEXT, "num_key_value_heads": 2, "head_dim": 8}
_PAIR = {
    **{f"{side}_layers": 1 for side in ("encoder", "decoder")},
    **{f"{side}_attention_heads": 4 for side in ("encoder", "decoder")},
    **{f"{side}_ffn_dim": 48 for side in ("encoder", "decoder")},
    **_TEXT,
    "d_model": 32,
}
_PATCHES = {**_ENCODER, "image_size": 32, "patch_size": 8}
_WAVES = {
    **_ENCODER,
    "conv_dim": (16, 16),
    "conv_stride": (5, 2),
    "conv_kernel": (10, 3),
    "num_conv_pos_embeddings": 8,
    "num_conv_pos_embedding_groups": 2,
}


def text(batch, length):
    mask = torch.ones(batch, length, dtype=torch.int64)
    mask[0, -2:] = 0
    return {"input_ids": torch.randint(3, 99, (batch, length)), "attention_mask": mask}


def translation(batch, length):
    return {**text(batch, length), "decoder_input_ids": torch.randint(3, 99, (batch, length - 2))}


def image(batch, length):
    return {"pixel_values": torch.randn(batch, 3, 32, 32)}


def wave(batch, length):
    return {"input_values": torch.randn(batch, length * 40)}


def speech(batch, length):
    tokens = torch.randint(3, 99, (batch, length))
    return {"input_features": torch.randn(batch, 8, 40), "decoder_input_ids": tokens}


ARCHITECTURES = {
    "BertModel": (text, _ENCODER | _TEXT),
    "RobertaModel": (text, _ENCODER | _TEXT),
    "DistilBertModel": (text, {"dim": 32, "n_layers": 1, "n_heads": 4, "hidden_dim": 48, **_TEXT}),
    "AlbertModel": (text, {**_ENCODER, **_TEXT, "embedding_size": 16}),
    "DebertaV2Model": (text, {**_ENCODER, **_TEXT, "relative_attention": True}),
    "MPNetModel": (text, _ENCODER | _TEXT),
    "ModernBertModel": (
        text,
        {
            **_ENCODER,
            **_TEXT,
            "num_hidden_layers": 2,
            "local_attention": 4,
            "cls_token_id": 1,
            "sep_token_id": 2,
        },
    ),
    "GPT2LMHeadModel": (text, {"n_embd": 32, "n_layer": 1, "n_head": 4, **_TEXT}),
    "GPTNeoXForCausalLM": (text, _ENCODER | _TEXT),
    "OPTForCausalLM": (text, {**_ENCODER, **_TEXT, "ffn_dim": 48, "word_embed_proj_dim": 32}),
    "BloomForCausalLM": (text, {"hidden_size": 32, "n_layer": 1, "n_head": 4, **_TEXT}),
    "LlamaForCausalLM": (text, _DECODER),
    "MistralForCausalLM": (text, {**_DECODER, "sliding_window": 4}),
    "Qwen3ForCausalLM": (text, _DECODER),
    "Gemma2ForCausalLM": (text, _DECODER),
    "PhiForCausalLM": (text, _ENCODER | _TEXT),
    "T5Model": (
        translation,
        {"d_model": 32, "d_kv": 8, "d_ff": 48, "num_layers": 1, "num_heads": 4, **_TEXT},
    ),
    "BartModel": (translation, _PAIR),
    "ViTModel": (image, _PATCHES),
    "CLIPVisionModel": (image, _PATCHES),
    "Dinov2Model": (image, {**_PATCHES, "image_size": 48}),
    "SwinModel": (
        image,
        {
            "image_size": 32,
            "embed_dim": 16,
            "depths": [2, 1],
            "num_heads": [2, 2],
            "window_size": 4,
        },
    ),
    "ResNetModel": (image, {"embedding_size": 8, "hidden_sizes": [16, 32], "depths": [1, 1]}),
    "ConvNextModel": (image, {"num_stages": 2, "hidden_sizes": [16, 32], "depths": [1, 1]}),
    "MobileNetV2Model": (image, {"depth_multiplier": 0.25}),
    "SegformerForSemanticSegmentation": (
        image,
        {"num_encoder_blocks": 2, "depths": [1, 1], "decoder_hidden_size": 16},
    ),
    "Wav2Vec2Model": (wave, _WAVES),
    "HubertModel": (wave, _WAVES),
    "WhisperModel": (speech, {**_PAIR, "num_mel_bins": 8, "max_source_positions": 20}),
}


def build(name):
    """The model in evaluation mode, and what makes its inputs from a batch size and a length."""
    inputs, settings = ARCHITECTURES[name]
    kind = getattr(transformers, name)
    torch.manual_seed(0)
    model = kind(kind.config_class(**settings))
    for norm in (x for x in model.modules() if isinstance(x, torch.nn.BatchNorm2d)):
        torch.nn.init.normal_(norm.bias, std=0.1)  # or a deep network's values would vanish
    return model.eval(), inputs
