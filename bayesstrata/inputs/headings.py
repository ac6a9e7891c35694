"""What a column's name says that it holds. Importing this loads neither NumPy nor pandas."""

import re

_LIMIT = "(?:ci|cl|conf|confidence|interval|limit|bound|lim| )*"
_MEANINGS = {
    "lower": f"{_LIMIT}(?:lower|low|lo|lwr|lb|ll|lcl|lci){_LIMIT}|ci ?start",
    "upper": f"{_LIMIT}(?:upper|high|hi|upr|ub|ul|ucl|uci){_LIMIT}|ci ?end",
    "margin": r"(?!.*\b(?:se|std)\b).*(?:\bmoe|moe\b|margin ?of ?error).*|margin|half ?width",
    "sampling weight": r"(?!.*(?:birth|body|\bkg|\blb|size$|population$))"
    r".*(?:weight|wgh?t|wt(?!h)|gewicht).*|pw",
    "control": ".*(?:control|ctrl|placebo).*|(?:events?|e|n|total) ?c|c ?(?:pos|neg)",
}
_CENSUS_MARGIN = r"[A-Z]+\d\w*_\d+P?M"  # as the US Census Bureau names them: B19013_001M


def suggests(name: object, meaning: str) -> bool:
    """Whether a name has this meaning, going by its words: "Lower 95% CI" is "lower"."""
    name = re.sub(r" \(column \d+\)$", "", str(name))[:200]
    if re.fullmatch(_CENSUS_MARGIN, name):
        return meaning == "margin"
    words = " ".join(re.findall("[a-z]+", name.lower()))
    return re.fullmatch(_MEANINGS[meaning], words) is not None
