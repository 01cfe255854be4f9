"""The answer inside a model's reply: after its thoughts, out of its tags, and without its closing full stop."""

import re

# How models mark their thoughts: Qwen, GLM and DeepSeek; prompted models; Magistral; Kimi; Gemma.
THOUGHT_TAGS = {
    "<think>": "</think>",
    "<thinking>": "</thinking>",
    "[THINK]": "[/THINK]",
    "◁think▷": "◁/think▷",
    "<|channel>thought": "<channel|>",
}
THINKING_TOKENS = 4096
PHRASE_WORDS = 12  # a longer reply is prose, and keeps its full stop

THOUGHT_START = re.compile("|".join(map(re.escape, THOUGHT_TAGS)), re.IGNORECASE)
THOUGHT_END = re.compile("|".join(map(re.escape, THOUGHT_TAGS.values())), re.IGNORECASE)
_ANSWER_START = re.compile(r"<answer>|<\|begin_of_box\|>", re.IGNORECASE)
_ANSWER_END = re.compile(r"</answer>|<\|end_of_box\|>", re.IGNORECASE)
_KEEPS_ITS_STOP = re.compile(r"\.\.$|\b(?:[^\W\d]\.){2}$|[^\W\d]{4}[.!?]\s|[。\n].", re.DOTALL)


def final_answer(reply: str) -> str:
    """What follows the thoughts, or stands in answer tags. Thoughts that never end leave nothing.

    An opening tag may be missing, where it was the end of the prompt.
    """
    text = THOUGHT_END.split(reply)[-1]
    *before, tagged = _ANSWER_START.split(text)
    if before:
        return _ANSWER_END.split(tagged)[0].strip()
    return "" if THOUGHT_START.match(text.lstrip()) else _ANSWER_END.split(text)[0].strip()


def without_full_stop(answer: str) -> str:
    """ "Paris." is "Paris". An abbreviation such as "U.S.", an ellipsis and prose stay as they are."""
    if len(answer) < 2 or len(answer.split(maxsplit=PHRASE_WORDS)) > PHRASE_WORDS or _KEEPS_ITS_STOP.search(answer):
        return answer
    return answer[:-1].rstrip() if answer[-1] in ".。" else answer
