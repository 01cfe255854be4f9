"""What a model's reply says: the answer after its thoughts, its normal form, its number, or the option it picks."""

import math
import re
import unicodedata
from collections.abc import Sequence
from functools import lru_cache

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


_ZERO_TO_TEN = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten")
_NUMBER_WORDS = {word: str(value) for value, word in enumerate(_ZERO_TO_TEN)}
_DIGITS_FOR = {**_NUMBER_WORDS, "none": "0"}
_ARTICLES = frozenset(("a", "an", "the"))
_THOUSANDS = re.compile(r"(?<=\d),(?=\d{3}(?!\d))")
# Everything but punctuation is part of a word: \w would drop the vowel signs of Indic scripts.
_LETTER = r"[^\s!-/:-@\[-`{-~\u00a1-\u00bf\u2000-\u206f\u20a0-\u20cf\u3000-\u3004\u3008-\u3020]"
_WORD = re.compile(rf"(?:(?<![\w.%)-])-(?=\.?\d))?(?:(?<![\w.])\.(?=\d))?{_LETTER}+(?:(?<=\d)\.\d{_LETTER}*)*")
_RAISED_AFTER_DIGIT = re.compile(r"(?<=[0-9])(?=[²³¹¼-¾\u2070-\u207b\u2150-\u215e])")
_DECIMAL_COMMA = re.compile(r"^(-?\d+),(?=\d\d?$)")
_CURRENCY = re.compile(r"[$€£¥]")
_UNSIGNED = r"(?:\d+(?:\.\d+)?|\.\d+)(?:e[-+]?\d+)?"
_NUMBER = re.compile(rf"([-+]?{_UNSIGNED})(?: ?/ ?({_UNSIGNED}))?")
# Not the 2 of "H2O" or "m^2", and no minus sign in "2010-2015".
_NUMBER_IN_TEXT = re.compile(rf"(?:(?<![\w)%])-)?(?<![a-z\d._^])(?<!\^\{{){_UNSIGNED}(?:/{_UNSIGNED})?")
_BEFORE_THE_ANSWER = re.compile(r"\banswer(?: is|:)|\\boxed", re.IGNORECASE)


def _plain(text: str) -> str:
    if not text.isascii():
        text = _RAISED_AFTER_DIGIT.sub(" ", text)  # Or 10² would become 102, and 1½ would become 11/2.
        text = unicodedata.normalize("NFKC", text).replace("\u2212", "-").replace("\u2019", "'").replace("\u2044", "/")
    text = _CURRENCY.sub("", text.casefold())
    return _THOUSANDS.sub("", text) if "," in text else text


def normalize_answer(text: str) -> str:
    """Lower case, without articles or punctuation, with digits for "zero" to "ten", as in the VQA benchmark.

    Numbers keep their sign and decimal point. An answer that is only an article or a symbol ("A", "+") is kept.
    """
    words = _WORD.findall(_plain(text).replace("'", ""))
    kept = [_DIGITS_FOR.get(word, word) for word in words if word not in _ARTICLES]
    return " ".join(kept or words or text.split())


_YES_OR_NO = re.compile(
    r"\W{0,3}(yes|no|ja|nein|nee|oui|non|s[ií]|sim|não|да|нет|はい|いいえ|是的?|不是|네|아니요)\**"
    r"(?:\s*$|\s*[,!;:、，。–—]|\.(?! ?\d)| -| (?=(?:there|it|they|he|she|this|that|the|i)\b))",
    re.IGNORECASE,
)


def yes_or_no(answer: str) -> str | None:
    """The word that settles "Yes, there is a kite", in lower case. "No parking" and "No. 5" have none."""
    return match[1].casefold() if (match := _YES_OR_NO.match(answer)) else None


def parse_number(text: str) -> float | None:
    """The value of a text that is one number, such as "-1,200.50", "$5", "45%" (45), "3/4" or "Two."; else None."""
    text = _DECIMAL_COMMA.sub(r"\1.", _plain(text).strip().rstrip(".%° "))
    match = _NUMBER.fullmatch(_NUMBER_WORDS.get(text, text))
    if match is None or not (divisor := float(match[2] or 1)):
        return None
    value = float(match[1]) / divisor
    return value if math.isfinite(value) else None


def find_numbers(text: str) -> list[float]:
    """The numbers written with digits in a text, in order."""
    values = map(parse_number, _NUMBER_IN_TEXT.findall(_plain(text)))
    return [value for value in values if value is not None]


def final_number(answer: str) -> float | None:
    """The one number that an answer commits to: the first after "the answer is", or else the last."""
    if (number := parse_number(answer)) is not None:
        return number
    *before, stated = _BEFORE_THE_ANSWER.split(answer)
    if before and (numbers := find_numbers(stated)):
        return numbers[0]
    if numbers := find_numbers(answer):
        return numbers[-1]
    return parse_number(stated) if before else None


_BARE_LETTER = re.compile(r"(?:(?:the )?(?:answer|option|choice)(?: is)?:? *)?[(\[]?([a-z])[)\]]?[.:]?", re.IGNORECASE)
# "A" and "I" are also words, so an unbracketed letter counts only where no ordinary word follows it.
_MARK = r"(?:[(\[]([A-Z])[)\]]|([B-HJ-Z]|[AI](?! +(?!because|since|as\b|is\b)[a-z]))(?![\w'/-]|\.\w))"
_STATED = re.compile(
    r"(?:(?i:\b(?:answer|(?:correct|best|right) (?:option|choice))(?: letter)?(?: is| would be| should be|:)"
    rf"[\s:]{{1,4}}(?:option |choice |letter )?)|\\boxed\{{){_MARK}(?!(?:,|,? or|,? and) \(?[A-HJ-Z]\b)"
)
_OPENING = re.compile(r"\(?([A-Z])(?:[).:](?:\s|$)|\n)")
_LISTED = re.compile(r"(?:^|\s)\(?([A-Z])[).:]\s")
_MENTIONED = re.compile(r"(?<![\w)])\(([A-Z])\)|\b(?i:option|choice) ([A-Z])\b")
_CLOSING = re.compile(r"(?:\b(?:is|be|choose|pick|select)|:|\n) ?([A-Z])\.?$")
_SENTENCE_END = re.compile(r"(?<=[.!?])\s+|\n")
_DENIED = re.compile(r"(?:\bnot|n't|\bneither|\bnor) (?:an? |the |option |choice )?$")


_ANSWER_IN_OTHER_LANGUAGES = re.compile(
    r"(?i:\b(?:antwort|lösung|réponse|respuesta|opción|resposta|opção|risposta|opzione|antwoord|svar|odpowiedź|cevap"
    r"|jawaban|đáp án|ответ|відповідь))|答案|正解|答え|回答|[选選]|정답|답[은:]|جابة|جواب|उत्तर|คำตอบ"
)
_NOT_IN_OTHER_LANGUAGES = re.compile(
    r"(?i:\b(?:nicht|falsch|pas|no|non|não|niet|inte|ikke|nie|değil|bukan|không|не|incorrecte?a?)\b)"
    r"|不|错|錯|ない|ません|아니|아닙|ليس|नहीं|ไม่"
)
_LATIN = r"0-9A-Za-z\u00c0-\u024f"
# In Romance languages A, E, I and O are words too, at the start of a sentence.
_LONE_CAPITAL = re.compile(rf"(?<![{_LATIN}'/-])(?!^[AEIO] [a-z])[A-Z](?![{_LATIN}'/-])")
_CLAUSE_END = re.compile(r"[.!?;](?:\s|$)|[,，。；！？\n](?! ?[A-Z]\b)")
_BESIDE_ANOTHER_SCRIPT = re.compile(r"[A-Z] ?[^\W\u0000-\u024f]")


def _letter_in_another_language(text: str, choices: Sequence[str]) -> str | None:
    """The one letter in the first clause that has a word for "answer", or that opens a reply in another script."""
    text = re.sub(r":\s+", ": ", unicodedata.normalize("NFKC", text))
    clauses = [clause.strip() for clause in _CLAUSE_END.split(text)]
    stating = [clause for clause in clauses if _ANSWER_IN_OTHER_LANGUAGES.search(clause)]
    for clause in stating or filter(_BESIDE_ANOTHER_SCRIPT.match, clauses[:1]):
        for choice in choices:  # the C of "Vitamin C" is no label
            clause = clause.replace(choice, " ") if len(choice.strip()) > 1 else clause
        if (found := set(_LONE_CAPITAL.findall(clause))) and not _NOT_IN_OTHER_LANGUAGES.search(clause):
            return min(found) if len(found) == 1 else None
    return None


def parse_choice(response: str, choices: Sequence[str]) -> int | None:
    """The position of the option that a response picks, or None if it does not single one out.

    A bare capital is a letter before it is an option's text. Empty options are never picked.
    """
    letters = {chr(ord("A") + index): index for index, choice in enumerate(choices[:26]) if choice.strip()}
    response = response if response in choices else final_answer(response)
    if response in letters:
        return letters[response]
    for spell in (str.strip, lambda text: text.strip().rstrip(".").casefold()):
        same = [index for index, choice in enumerate(choices) if choice.strip() and spell(choice) == spell(response)]
        if same:
            return same[0]
    text = response.replace("**", "").replace("`", "").strip()
    if bare := _BARE_LETTER.fullmatch(unicodedata.normalize("NFKC", text).replace("。", ".")):
        return letters.get(bare[1].upper())
    if stated := _STATED.findall(text):
        return letters.get("".join(stated[-1]))
    if verdict := yes_or_no(text):
        same = [index for index, choice in enumerate(choices) if choice.strip(" .").casefold() == verdict]
        if same:
            return same[0]
    if text.startswith("A:") and len(named := _options_named(_SENTENCE_END.split(text)[0], choices)) == 1:
        return min(named)  # Some models write "A:" for "Answer:".
    opening = _OPENING.match(text)
    if opening and opening[1] == "A" and "B" in _LISTED.findall(text):  # It recites the options.
        return None
    if opening and opening[1] in letters:
        return letters[opening[1]]
    if letter := _letter_in_another_language(text, choices):
        return letters.get(letter)
    if (closing := _CLOSING.search(text[-20:])) and closing[1] in letters and closing[1] not in choices:
        return letters[closing[1]]
    sentences = _SENTENCE_END.split(text)
    by_letter = [
        {letters[m[1] or m[2]] for m in _MENTIONED.finditer(s) if (m[1] or m[2]) in letters and not _denied(s, m)}
        for s in sentences
    ]
    if any(by_letter):
        return _single(by_letter, sentences)
    if len(named := _options_named(text, choices)) < 2:
        return min(named, default=None)
    return _single([_options_named(sentence, choices) for sentence in sentences], sentences)


def _denied(sentence: str, mention: re.Match[str]) -> bool:
    return bool(_DENIED.search(sentence[max(0, mention.start() - 20) : mention.start()].lower()))


@lru_cache(maxsize=4096)
def _option_pattern(choice: str) -> re.Pattern[str] | None:
    """Matches the option as whole words, so that "no" is not found in "know", nor "5" in "15" or "5.5"."""
    words = _plain(choice).strip().rstrip(".").split()
    if len(words) > 1 and words[0] in _ARTICLES:
        del words[0]
    if not words or (len(words) == 1 and words[0] in ("a", "i")):
        return None
    return re.compile(r"(?<![a-z\d])(?<!\d[./])(?<!\s-)" + r"\s*".join(map(re.escape, words)) + r"(?![a-z\d]|[./]\d)")


def _options_named(sentence: str, choices: Sequence[str]) -> set[int]:
    text, found = _plain(sentence), set()
    # Longest first, so that "dark red" does not also count as "red".
    for index in sorted(range(len(choices)), key=lambda index: -len(choices[index])):
        if pattern := _option_pattern(choices[index]):
            if any(not _denied(text, match) for match in pattern.finditer(text)):
                found.add(index)
            text = pattern.sub("\0", text)
    return found


_CONCLUSION = re.compile(r"\b(?:therefore|thus|hence|so|answer|correct|conclusion)\b", re.IGNORECASE)


def _single(named: list[set[int]], sentences: list[str]) -> int | None:
    """The only option named; among several, the only one in the concluding sentence."""
    found = set().union(*named)
    if len(found) > 1:
        concluding = [
            options for options, text in zip(named, sentences, strict=True) if options and _CONCLUSION.search(text)
        ]
        found = concluding[-1] if concluding else found
    return min(found) if len(found) == 1 else None
