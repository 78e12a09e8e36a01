"""One `afs optimize` with a real, very small model behind `llama-server`.

The model is too small to win. The run has to end well, and give a reason for each bad proposal.
"""

import json
import socket
import subprocess
import time
from pathlib import Path
from urllib.error import URLError
from urllib.request import urlopen

import gguf
import numpy as np
from harness import afs, server
from huggingface_hub import hf_hub_download

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
CONVERTED = Path(__file__).parents[2] / ".tools/small-model.gguf"
RIDES = "CREATE TABLE ride AS SELECT g AS id, g % 5000 AS dock FROM generate_series(1, 200000) g; ANALYZE"


def convert() -> None:
    """Writes the model as GGUF. llama.cpp's own converter would need PyTorch."""
    config, tokenizer, chat = (
        json.loads(Path(hf_hub_download(MODEL, f"{name}.json")).read_text())
        for name in ("config", "tokenizer", "tokenizer_config")
    )
    writer = gguf.GGUFWriter(CONVERTED.with_suffix(".part"), "llama")
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])

    vocabulary = tokenizer["model"]["vocab"]
    tokens = sorted(vocabulary, key=vocabulary.get)
    special = {token["content"] for token in tokenizer["added_tokens"]}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types(
        [gguf.TokenType.CONTROL if t in special else gguf.TokenType.NORMAL for t in tokens]
    )
    writer.add_token_merges([m if isinstance(m, str) else " ".join(m) for m in tokenizer["model"]["merges"]])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_chat_template(chat["chat_template"])

    stored = Path(hf_hub_download(MODEL, "model.safetensors")).read_bytes()
    start = 8 + int.from_bytes(stored[:8], "little")
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    for name, place in json.loads(stored[8:start]).items():
        if name == "__metadata__":
            continue
        first, last = (start + offset for offset in place["data_offsets"])
        # A bfloat16 is the top half of a float32.
        tensor = (np.frombuffer(stored[first:last], np.uint16).astype(np.uint32) << 16).view(np.float32)
        if count := heads.get(name.split(".")[-2]):
            # llama.cpp rotates neighbouring rows, where the checkpoint pairs each head's two halves.
            tensor = tensor.reshape(count, 2, -1, place["shape"][1]).swapaxes(1, 2)
        tensor = tensor.reshape(place["shape"])
        short_name = names.get_name(name, try_suffixes=(".weight",)) or name
        writer.add_tensor(short_name, tensor.astype(np.float16) if tensor.ndim > 1 else tensor)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    CONVERTED.with_suffix(".part").rename(CONVERTED)


def wait_until_ready(url: str, process: subprocess.Popen[bytes]) -> None:
    while process.poll() is None:
        try:
            urlopen(f"{url}/health").close()
        except URLError:
            time.sleep(0.5)
        else:
            return
    raise RuntimeError("llama-server stopped")


def main() -> None:
    if not CONVERTED.exists():
        CONVERTED.parent.mkdir(exist_ok=True)
        convert()
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    url = f"http://127.0.0.1:{port}"
    # Its threads spin while they wait for each other, which on a busy machine is far slower than one.
    command = [
        "llama-server",
        "--model",
        str(CONVERTED),
        "--port",
        str(port),
        "--threads",
        "1",
        "--log-disable",
    ]
    with server() as postgres, subprocess.Popen(command) as llama:
        try:
            postgres.create("source", RIDES)
            (postgres.folder / "query.sql").write_text("SELECT id FROM ride WHERE dock = 7")
            wait_until_ready(url, llama)
            model = [
                "--model",
                "small",
                "--model-url",
                f"{url}/v1",
                "--max-tokens",
                "1500",
                "--model-timeout",
                "15m",
            ]
            result = afs("optimize", postgres.folder / "query.sql", "--db", postgres.url("source"), *model)
        finally:
            llama.kill()
    for trial in result["proposals"]:
        print(trial["proposer"], trial["status"], trial["detail"] or trial["title"], sep=" | ")
    print(*result["warnings"], result["model_use"], result["rationale"], sep="\n")
    if not result["winner"] or not result["model_use"][0]["output_tokens"]:
        raise RuntimeError("the model should have answered, and the rules' index should have won")


if __name__ == "__main__":
    main()
