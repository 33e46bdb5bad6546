"""Detecting the language of a data set, to select its scoring rule."""

import unicodedata
from collections import Counter
from collections.abc import Iterable

from robustqa.data.text import SPACED_WORD

ARTICLES = {
    "en": ("a", "an", "the"),
    "de": (
        *("der", "die", "das", "den", "dem", "des"),
        *("ein", "eine", "einen", "einem", "eines", "einer"),
    ),
    "es": ("un", "una", "unos", "unas", "el", "la", "los", "las"),
    "vi": ("của", "là", "cái", "chiếc", "những"),
}
OTHER_LANGUAGE = "other"
SAMPLE_CONTEXT_COUNT = 200
SAMPLE_CHARACTER_COUNT = 500
MIN_FOREIGN_WORD_COUNT = 2
MIN_FOREIGN_WORD_FRACTION = 0.05

# Words that are also frequent in English (in, a, on, per, ...) are evidence for no language.
_FUNCTION_WORDS = {
    "en": "the and of to is was for with that by at from are it this be has have were not which",
    "de": "und ist von mit im zu auf für nicht wird sich wurde sind am bei aus",
    "es": "y de del en que se por con es está fue para al su como",
    "vi": "và có được trong ở một các cho với không đã này người",
    OTHER_LANGUAGE: "le les et est dans du une au aux sur pour il di che è della nel sono gli não "
    "uma os em da dos com het een van op niet och att på är og er nie się na je ve bir bu için "
    "yang dan ini dari dengan ke ja oli ya wa kwa katika și în az és",
}
_SCRIPT_LANGUAGES = {"HANGUL": "ko", "ARABIC": "ar", "DEVANAGARI": "hi", "CJK": "zh"}


def detect_language(contexts: Iterable[str]) -> str:
    """Return ar, de, en, es, hi, ko, vi, zh or OTHER_LANGUAGE.

    Anything but English needs evidence, so that terse English text keeps the official rule.
    """
    # Sorted, so that the sample does not depend on the order of the questions.
    prefixes = sorted({context[:SAMPLE_CHARACTER_COUNT] for context in set(contexts)})
    text = " ".join(prefixes[:: len(prefixes) // SAMPLE_CONTEXT_COUNT + 1])
    script_counts: Counter[str] = Counter()
    for character, count in Counter(text).items():
        if character.isalpha():
            script_counts[unicodedata.name(character, "").partition(" ")[0]] += count
    latin_count = script_counts.pop("LATIN", 0)
    if 2 * script_counts.total() > latin_count:
        return _SCRIPT_LANGUAGES.get(script_counts.most_common(1)[0][0], OTHER_LANGUAGE)
    return _detect_latin_script_language(Counter(SPACED_WORD.findall(text)))


def _detect_latin_script_language(word_counts: Counter[str]) -> str:
    vocabularies = {
        language: {*words.split(), *ARTICLES.get(language, ())} - {"a", "an"}
        for language, words in _FUNCTION_WORDS.items()
    }
    votes: Counter[str] = Counter()
    foreign_count = 0
    for word, count in word_counts.items():
        # Upper-case words are abbreviations, and capitalised ones with accents are mostly names.
        key = word if word.isupper() and word != "THE" else word.lower()
        languages = [language for language in vocabularies if key in vocabularies[language]]
        votes.update(dict.fromkeys(languages, count))
        if "en" not in languages and (languages or (word.islower() and not word.isascii())):
            foreign_count += count
    required_count = max(MIN_FOREIGN_WORD_COUNT, MIN_FOREIGN_WORD_FRACTION * word_counts.total())
    if foreign_count <= votes.pop("en", 0) or foreign_count < required_count:
        return "en"
    return votes.most_common(1)[0][0] if votes else OTHER_LANGUAGE
