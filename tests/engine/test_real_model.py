"""Real weights, through the executable and the official client, against transformers."""

import pytest

from support.serving import serve, user

pytestmark = pytest.mark.filterwarnings("ignore:deprecated")  # the client says so of Completions

QUESTION = [user("Write a Python function that adds two numbers.")]
# Keys and values are stored in 16 bits, where transformers keeps 32.
TOLERANCE = 0.02


@pytest.fixture(scope="module")
def server(built, real_model):
    with serve(built("tokspur"), real_model) as server:
        yield server


@pytest.fixture(scope="module")
def tokenizer(real_model):
    from transformers import AutoTokenizer

    return AutoTokenizer.from_pretrained(real_model)


@pytest.fixture(scope="module")
def oracle(real_model):
    """oracle(prompt, reply): the log-probabilities before each token of the reply."""
    import torch
    from transformers import AutoModelForCausalLM

    model = AutoModelForCausalLM.from_pretrained(real_model, dtype=torch.float32)

    def logprobs(prompt, reply):
        with torch.no_grad():
            logits = model(torch.tensor([prompt + reply])).logits[0]
        return logits[len(prompt) - 1 : -1].log_softmax(-1)

    return logprobs


def test_greedy_chat_equals_transformers(server, tokenizer, oracle, real_model_name):
    with server.client() as client:
        reply = client.chat.completions.create(
            model="any",
            messages=QUESTION,
            temperature=0,
            max_tokens=24,
            logprobs=True,
            top_logprobs=3,
        )
    text = tokenizer.apply_chat_template(QUESTION, add_generation_prompt=True, tokenize=False)
    prompt = tokenizer.encode(text)
    assert server.post("/apply-template", messages=QUESTION)["prompt"] == text
    assert server.tokenize(text) == prompt
    assert (reply.model, reply.usage.prompt_tokens) == (real_model_name, len(prompt))

    entries = reply.choices[0].logprobs.content
    tokens = [id_ for entry in entries for id_ in tokenizer.encode(entry.token)]
    expected = oracle(prompt, tokens)
    assert expected.argmax(-1).tolist() == tokens
    assert reply.choices[0].message.content.strip() == tokenizer.decode(tokens).strip()
    for entry, row in zip(entries, expected, strict=True):
        ours = [likely.logprob for likely in entry.top_logprobs]
        assert ours == pytest.approx(row.topk(3).values.tolist(), abs=TOLERANCE)
        assert entry.logprob == ours[0]


def test_sampled_completions_report_the_models_own_logprobs(server, tokenizer, oracle):
    prompt = tokenizer.encode("Once upon a time")
    with server.client() as client:
        (choice,) = client.completions.create(
            model="any", prompt=prompt, temperature=1.3, seed=5, max_tokens=8, logprobs=1
        ).choices
    tokens = [id_ for piece in choice.logprobs.tokens for id_ in tokenizer.encode(piece)]
    expected = oracle(prompt, tokens)
    assert expected.argmax(-1).tolist() != tokens
    assert choice.logprobs.token_logprobs == pytest.approx(
        expected[range(8), tokens].tolist(), abs=TOLERANCE
    )


def test_a_reused_prefix_streams_the_bytes_of_a_cold_run(server, built, real_model):
    def streamed(server, messages):
        with server.client() as client:
            chunks = list(
                client.chat.completions.create(
                    model="any",
                    messages=messages,
                    seed=7,
                    max_tokens=10,
                    logprobs=True,
                    stream=True,
                )
            )
        choices = [chunk.choices[0] for chunk in chunks]
        text = "".join(choice.delta.content or "" for choice in choices)
        entries = [entry for c in choices if c.logprobs for entry in c.logprobs.content]
        return text, entries, chunks[-1].usage

    text, _, first = streamed(server, QUESTION)
    history = [*QUESTION, {"role": "assistant", "content": text}, user("Go on.")]
    *warm, usage = streamed(server, history)
    assert usage.prompt_tokens_details.cached_tokens >= first.prompt_tokens
    with serve(built("tokspur"), real_model) as fresh:
        *cold, usage = streamed(fresh, history)
    assert (warm, usage.prompt_tokens_details.cached_tokens) == (cold, 0)
