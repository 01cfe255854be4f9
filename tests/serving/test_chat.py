"""`/v1/chat/completions`, through OpenAI's own client."""

from concurrent.futures import ThreadPoolExecutor

import openai
import pytest
import torch
from openai.types.chat import ChatCompletion, ChatCompletionChunk

from leofusion import V3FusionPipeline
from leofusion.pipelines.member_endpoint import data_url
from tests.support.servers import serving
from tests.support.tiny_leo import encode, load, picture, tiny_leo
from tests.support.watched_member import Watched


def chat(url, messages, **settings):
    client = openai.OpenAI(base_url=f"{url}/v1", api_key="unused", max_retries=0)
    return client.chat.completions.create(model="any name", messages=messages, **{"max_tokens": 12} | settings)


def asking(text, image):
    parts = [{"type": "image_url", "image_url": {"url": data_url(image, None)}}, {"type": "text", "text": text}]
    return [{"role": "user", "content": parts}]


def text_of(reply):
    return reply.choices[0].message.content


MESSAGES = asking("What is <image> this?", picture(70, 40))


def test_a_leo_replies_as_generate_does_whole_or_streamed(leo_url):
    messages = [{"role": "system", "content": "Be brief."}, *MESSAGES, {"role": "assistant", "content": "A cat."}]
    messages += asking("And this?", picture(seed=3))
    model, processor = load(tiny_leo(), dtype=torch.float32)
    inputs = encode(processor, messages)
    output = model.generate(
        **inputs, max_new_tokens=12, do_sample=False, output_scores=True, return_dict_in_generate=True
    )
    expected = processor.decode(output.sequences[0, inputs.input_ids.shape[1] :], skip_special_tokens=True).lstrip()

    reply = chat(leo_url, messages, logprobs=True, top_logprobs=3)
    ChatCompletion.model_validate(reply.to_dict())
    assert (text_of(reply), reply.model, reply.choices[0].finish_reason) == (expected, "any name", "length")
    assert (reply.usage.prompt_tokens, reply.usage.completion_tokens) == (inputs.input_ids.shape[1], 12)
    top = [entry.logprob for entry in reply.choices[0].logprobs.content[5].top_logprobs]
    assert top == pytest.approx(output.scores[5][0].log_softmax(-1).topk(3).values.tolist(), abs=1e-4)

    *chunks, usage = chat(leo_url, messages, stream=True, stream_options={"include_usage": True})
    assert len([ChatCompletionChunk.model_validate(chunk.to_dict()) for chunk in chunks]) == 12
    assert "".join(chunk.choices[0].delta.content for chunk in chunks) == expected and usage.usage == reply.usage


def test_a_stop_is_never_sent_even_in_part(leo_url):
    whole = text_of(chat(leo_url, MESSAGES, max_tokens=60, temperature=1, seed=0))
    stop = next(whole[at : at + 2] for at in range(5, 60) if whole[at : at + 2].isascii())
    chunks = list(chat(leo_url, MESSAGES, max_tokens=60, temperature=1, seed=0, stop=stop, stream=True))
    assert "".join(chunk.choices[0].delta.content for chunk in chunks) == whole.partition(stop)[0]
    assert chunks[-1].choices[0].finish_reason == "stop"


def test_concurrent_conversations_keep_their_own_settings_and_replies(leo_url):
    def ask(number):
        settings = {"max_tokens": 3 + number, "temperature": number % 2, "seed": number}
        return text_of(chat(leo_url, asking("why " * number + "?", picture(40, 30, number % 3)), **settings))

    with ThreadPoolExecutor(10) as pool:
        together = list(pool.map(ask, range(10)))
    assert together == [ask(number) for number in range(10)] and len(set(together)) == 10


def test_sampling_follows_the_seed_and_top_p(leo_url):
    greedy, first, second = (
        text_of(chat(leo_url, MESSAGES, temperature=t, seed=s)) for t, s in ((0, 1), (2, 1), (2, 2))
    )
    assert len({greedy, first, second}) == 3 and text_of(chat(leo_url, MESSAGES, temperature=2, top_p=0)) == greedy


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"messages": []}, "messages: .*at least 1"),
        ({"messages": [{"role": "user", "content": [{"type": "input_audio"}]}]}, "messages.0.content.0: .*input_audio"),
        ({"messages": [{"role": "assistant", "content": "Hi"}]}, "last message"),
        ({"messages": asking("x y " * 2000, picture()), "stream": True}, "context is 2,048"),
        ({"n": 2}, "n: "),
        ({"response_format": {"type": "json_object"}}, "response_format"),
    ],
)
def test_what_cannot_be_done_is_a_400_that_says_why(leo_url, settings, reason):
    with pytest.raises(openai.BadRequestError, match=reason):
        chat(leo_url, **{"messages": MESSAGES} | settings)


@pytest.mark.parametrize("stream", [False, True])
def test_an_ensemble_finds_the_options_in_a_message_and_sends_its_whole_result(stream):
    vqa, image = V3FusionPipeline(members=[Watched(), Watched("b")]), picture()
    expected = vqa(image=image, question="Question 1", choices=["red", "green", "blue"])
    with serving(vqa) as url:
        reply = chat(
            url, asking("Question 1\nA. red\nB. green\nC. blue\nAnswer with the letter.", image), stream=stream
        )
        (reply,) = reply if stream else [reply]
    said = reply.choices[0].delta.content if stream else text_of(reply)
    assert said == f"{'ABC'[expected['answer_index']]}. {expected['answer']}"
    assert reply.leofusion == expected | {"skipped": []}
