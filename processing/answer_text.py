"""What a model's reply says: the answer after its thoughts, its normal form, its number, or the option it picks."""

import math
import re
import unicodedata
from collections.abc import Mapping, Sequence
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
    if THOUGHT_START.match(text.lstrip()):
        return ""
    return _ANSWER_END.split(text)[0].strip()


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

    Args:
        text: An answer or a reference.

    Returns:
        Its normal form, which is the same for answers that count as equal.

    Example:
        >>> normalize_answer("The two dogs!")
        '2 dogs'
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
    match = _YES_OR_NO.match(answer)
    return match[1].casefold() if match else None


def parse_number(text: str) -> float | None:
    """Read a text that is one number.

    Args:
        text: Such as "-1,200.50", "$5", "45%" (which is 45), "3/4" or "Two.".

    Returns:
        Its value; `None` for any other text.

    Example:
        >>> parse_number("3/4"), parse_number("5 apples")
        (0.75, None)
    """
    text = _DECIMAL_COMMA.sub(r"\1.", _plain(text).strip().rstrip(".%° "))
    match = _NUMBER.fullmatch(_NUMBER_WORDS.get(text, text))
    if match is None:
        return None
    divisor = float(match[2] or 1)
    if divisor == 0:
        return None
    value = float(match[1]) / divisor
    return value if math.isfinite(value) else None


def find_numbers(text: str) -> list[float]:
    """The numbers written with digits in a text, in order."""
    values = map(parse_number, _NUMBER_IN_TEXT.findall(_plain(text)))
    return [value for value in values if value is not None]


def final_number(answer: str) -> float | None:
    """The one number that an answer commits to: the first after "the answer is", or else the last."""
    number = parse_number(answer)
    if number is not None:
        return number
    *before, stated = _BEFORE_THE_ANSWER.split(answer)
    if before:
        numbers = find_numbers(stated)
        if numbers:
            return numbers[0]
    numbers = find_numbers(answer)
    if numbers:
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
    if not stating and _BESIDE_ANOTHER_SCRIPT.match(clauses[0]):
        stating = clauses[:1]
    for clause in stating:
        for choice in choices:
            if len(choice.strip()) > 1:  # the C of "Vitamin C" is no label
                clause = clause.replace(choice, " ")
        found = set(_LONE_CAPITAL.findall(clause))
        if found and not _NOT_IN_OTHER_LANGUAGES.search(clause):
            return min(found) if len(found) == 1 else None
    return None


def parse_choice(response: str, choices: Sequence[str]) -> int | None:
    """Find the option that a response picks.

    A bare capital is a letter before it is an option's text. Empty options are never picked.

    Args:
        response: A model's reply, with or without its thoughts.
        choices: The options, in the order of their letters.

    Returns:
        The option's position; `None` if the response does not single one out.

    Example:
        >>> parse_choice("The answer is (B).", ["red", "blue"])
        1
    """
    letters = {chr(ord("A") + index): index for index, choice in enumerate(choices[:26]) if choice.strip()}
    if response not in choices:
        response = final_answer(response)
    if response in letters:
        return letters[response]
    index = _option_with_text(response, choices)
    if index is not None:
        return index

    # From the surest sign to the weakest.
    text = response.replace("**", "").replace("`", "").strip()
    letter = _stated_letter(text)
    if letter is not None:
        return letters.get(letter)
    index = _option_at_start(text, choices)
    if index is not None:
        return index
    if _recites_the_options(text):
        return None
    letter = _implied_letter(text, letters, choices)
    if letter is not None:
        return letters.get(letter)
    return _option_mentioned(text, letters, choices)


def _option_with_text(response: str, choices: Sequence[str]) -> int | None:
    """The option that is the whole response: exactly, or else but for its case and full stop."""
    for spell in (str.strip, _loose_spelling):
        wanted = spell(response)
        for index, choice in enumerate(choices):
            if choice.strip() and spell(choice) == wanted:
                return index
    return None


def _loose_spelling(text: str) -> str:
    return text.strip().rstrip(".").casefold()


def _stated_letter(text: str) -> str | None:
    """A letter by itself, or the last one that is called the answer."""
    if match := _BARE_LETTER.fullmatch(unicodedata.normalize("NFKC", text).replace("。", ".")):
        return match[1].upper()
    stated = _STATED.findall(text)
    return "".join(stated[-1]) if stated else None


def _option_at_start(text: str, choices: Sequence[str]) -> int | None:
    """The option that an opening yes or no is, or the one that follows "A:", which some models write for "Answer:"."""
    polarity = yes_or_no(text)
    if polarity:
        for index, choice in enumerate(choices):
            if choice.strip(" .").casefold() == polarity:
                return index
    if text.startswith("A:"):
        named = _options_named(_SENTENCE_END.split(text)[0], choices)
        if len(named) == 1:
            return min(named)
    return None


def _recites_the_options(text: str) -> bool:
    opening = _OPENING.match(text)
    return opening is not None and opening[1] == "A" and "B" in _LISTED.findall(text)


def _implied_letter(text: str, letters: Mapping[str, int], choices: Sequence[str]) -> str | None:
    """The letter that opens the text, is called the answer in another language, or closes the text."""
    opening = _OPENING.match(text)
    if opening and opening[1] in letters:
        return opening[1]
    letter = _letter_in_another_language(text, choices)
    if letter:
        return letter
    closing = _CLOSING.search(text[-20:])
    if closing and closing[1] in letters and closing[1] not in choices:
        return closing[1]
    return None


def _option_mentioned(text: str, letters: Mapping[str, int], choices: Sequence[str]) -> int | None:
    """The option that prose settles on: by its letter if any is mentioned, and otherwise by its words."""
    sentences = _SENTENCE_END.split(text)
    by_letter = [_options_lettered(sentence, letters) for sentence in sentences]
    if any(by_letter):
        return _single(by_letter, sentences)
    named = _options_named(text, choices)
    if len(named) < 2:
        return min(named, default=None)
    by_words = [_options_named(sentence, choices) for sentence in sentences]
    return _single(by_words, sentences)


def _options_lettered(sentence: str, letters: Mapping[str, int]) -> set[int]:
    found = set()
    for mention in _MENTIONED.finditer(sentence):
        letter = mention[1] or mention[2]
        if letter in letters and not _denied(sentence, mention):
            found.add(letters[letter])
    return found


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
    text = _plain(sentence)
    found = set()
    # Longest first, so that "dark red" does not also count as "red".
    for index in sorted(range(len(choices)), key=lambda index: -len(choices[index])):
        pattern = _option_pattern(choices[index])
        if pattern:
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
        if concluding:
            found = concluding[-1]
    return min(found) if len(found) == 1 else None
