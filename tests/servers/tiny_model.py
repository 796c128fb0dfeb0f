"""Writes a language model with random weights that is small enough to run on any CPU."""

import gguf
import numpy as np

_WIDTH, _HIDDEN, _LAYERS = 256, 1024, 4


def write_model(path):
    tokens = [b"<unk>", b"<s>", b"</s>", *(b"<0x%02X>" % byte for byte in range(256))]
    tokens += [f"▁w{number}".encode() for number in range(253)]
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_context_length(4096)
    writer.add_embedding_length(_WIDTH)
    writer.add_feed_forward_length(_HIDDEN)
    writer.add_block_count(_LAYERS)
    writer.add_head_count(4)
    writer.add_head_count_kv(4)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_file_type(0)
    writer.add_tokenizer_model("llama")
    writer.add_token_list(tokens)
    writer.add_token_scores([0.0] * len(tokens))
    writer.add_token_types([2, 3, 3, *[6] * 256, *[1] * 253])
    shapes = {"token_embd": (len(tokens), _WIDTH), "output": (len(tokens), _WIDTH)}
    shapes["output_norm"] = (_WIDTH,)
    for layer in range(_LAYERS):
        block = dict.fromkeys(("attn_q", "attn_k", "attn_v", "attn_output"), (_WIDTH, _WIDTH))
        block |= {"attn_norm": (_WIDTH,), "ffn_norm": (_WIDTH,), "ffn_down": (_WIDTH, _HIDDEN)}
        block |= {"ffn_gate": (_HIDDEN, _WIDTH), "ffn_up": (_HIDDEN, _WIDTH)}
        shapes |= {f"blk.{layer}.{name}": shape for name, shape in block.items()}
    chance = np.random.default_rng(0)
    for name, shape in shapes.items():
        weights = chance.normal(0, 0.5, shape).astype(np.float32)
        if name == "output":
            weights[:259] = 0  # Only whole words are generated, since stray bytes are not UTF-8.
        writer.add_tensor(f"{name}.weight", weights)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
