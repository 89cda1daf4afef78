"""A request that fails takes no other conversation with it, and leaves nothing that is unsound."""

import json

import pytest

from support.serving import ATTENTION_ONLY, HYBRID, PATIENCE, reused, serve, user, write_small_model

POISON = "~"
SYSTEM = {"role": "system", "content": "You follow these rules. " * 10}
SOUND = [SYSTEM, user("Tell me about it. " * 10)]
LETTERS = {"max_tokens": 4, "seed": 3, "logprobs": True, "logit_bias": {65: 100, 66: 100}}


def poison_embedding(folder, token):
    [path] = folder.glob("*.safetensors")
    data = bytearray(path.read_bytes())
    start = 8 + int.from_bytes(data[:8], "little")
    header = json.loads(data[8:start])
    [scales] = [entry for name, entry in header.items() if name.endswith("embed_tokens.scales")]
    at = start + scales["data_offsets"][0] + 2 * token * scales["shape"][1]
    data[at : at + 2] = b"\xff\x7f"  # NaN in either 16-bit type
    path.write_bytes(data)


@pytest.mark.parametrize("shape", [HYBRID, ATTENTION_ONLY], ids=["hybrid", "attention"])
def test_nan_logits_fail_one_request(built, tmp_path, shape):
    model = write_small_model(tmp_path / "small", shape)
    poison_embedding(model, ord(POISON))
    poisoned = [user(POISON * 100), {"role": "assistant", "content": "Yes. " * 30}, user("More.")]
    with serve(built("tokspur"), model, "--cache-dir", tmp_path / "cache") as server:
        first = server.chat(SOUND, **LETTERS)
        for body in [
            {"messages": poisoned},
            {"messages": [SYSTEM, *poisoned]},
            {"messages": SOUND, "logit_bias": {ord(POISON): 100}},
        ]:
            status, reply = server.ask("/v1/chat/completions", body | {"max_tokens": 4})
            assert (status, "NaN" in reply["error"]["message"]) == (500, True)
            again = server.chat(SOUND, **LETTERS)
            assert again["choices"] == first["choices"]
            assert reused(again) >= first["usage"]["prompt_tokens"] - 32
        server.process.terminate()
        assert server.process.wait(PATIENCE) == 0

    entries = [path.read_bytes() for path in (tmp_path / "cache/states").glob("*/*.*")]
    assert entries
    for entry in entries:
        ids = memoryview(entry[16 : 16 + 4 * int.from_bytes(entry[12:14], "little")]).cast("i")
        assert ord(POISON) not in ids
