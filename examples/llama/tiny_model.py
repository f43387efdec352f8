"""Writes a Llama with random weights, for trying the example without a download: tiny_model.py FILE.gguf"""

import string
import sys

import gguf
import numpy as np

LAYERS, WIDTH, HIDDEN, HEADS = 2, 64, 128, 4
SPECIAL = {"<unk>": gguf.TokenType.UNKNOWN, "<s>": gguf.TokenType.CONTROL, "</s>": gguf.TokenType.CONTROL}
LETTERS = dict.fromkeys("▁" + string.ascii_letters, gguf.TokenType.NORMAL)
BYTES = {f"<0x{byte:02X}>": gguf.TokenType.BYTE for byte in range(256)}
TOKENS = SPECIAL | LETTERS | BYTES


def write(path: str) -> None:
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_context_length(4096)
    writer.add_block_count(LAYERS)
    writer.add_embedding_length(WIDTH)
    writer.add_feed_forward_length(HIDDEN)
    writer.add_head_count(HEADS)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_tokenizer_model("llama")
    writer.add_token_list(list(TOKENS))
    writer.add_token_types(list(TOKENS.values()))

    shapes: dict[str, tuple[int, ...]] = {"token_embd": (len(TOKENS), WIDTH), "output_norm": (WIDTH,)}
    layer: dict[str, tuple[int, ...]] = {f"attn_{part}": (WIDTH, WIDTH) for part in ("q", "k", "v", "output")}
    layer |= {"attn_norm": (WIDTH,), "ffn_norm": (WIDTH,)}
    layer |= {"ffn_gate": (HIDDEN, WIDTH), "ffn_up": (HIDDEN, WIDTH), "ffn_down": (WIDTH, HIDDEN)}
    shapes |= {f"blk.{index}.{name}": shape for index in range(LAYERS) for name, shape in layer.items()}
    random = np.random.default_rng(0)
    for name, shape in shapes.items():
        writer.add_tensor(f"{name}.weight", random.standard_normal(shape, dtype=np.float32) / 4)
    # Only letters get a score, so that it writes text and never stops.
    output = random.standard_normal((len(TOKENS), WIDTH), dtype=np.float32)
    output[[token not in LETTERS for token in TOKENS]] = 0
    writer.add_tensor("output.weight", output)

    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    write(*sys.argv[1:])
