"""What a column's name says that it holds. Importing this loads neither NumPy nor pandas."""

import re

_LIMIT = "(?:ci|cl|conf|confidence|interval|limit|bound|lim)*"
_MEANINGS = {
    "lower": f"{_LIMIT}(?:lower|low|lo|lwr|lb|ll|lcl|lci){_LIMIT}|cistart",
    "upper": f"{_LIMIT}(?:upper|high|hi|upr|ub|ul|ucl|uci){_LIMIT}|ciend",
    "margin": "(?!se|std).*(?:moe|marginoferror)(?!.*se$).*|margin|halfwidth",
    "sampling weight": "(?:p|s|samp|sample|sampling|survey|design|final|person|per)?"
    "(?:weights?|wt|wgt|wght)|pw|pwgtp",
    "control": ".*(?:control|ctrl|placebo).*|(?:events?|e|n|total)c|c(?:pos|neg)",
}


def suggests(name: object, meaning: str) -> bool:
    """Whether a name has this meaning, going by its letters: "Lower 95% CI" is "lower"."""
    letters = re.sub(r"[^a-z]", "", re.sub(r" \(column \d+\)$", "", str(name)).lower())
    return re.fullmatch(_MEANINGS[meaning], letters[:100]) is not None
