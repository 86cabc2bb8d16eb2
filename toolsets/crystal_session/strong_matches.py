"""Which memories match a prompt so well that they are worth telling unasked.

A prompt is seldom a question about the store, so its best hit is usually chance.
`benchmarks/unasked.py` measures these thresholds.
"""

from crystal_records import Hit, Vault
from crystal_records.model.where import Where
from crystal_records.search.question import Question
from crystal_records.search.terms import terms

MAX_MATCHES = 3
# A match must cover this much of the prompt, or else share this weight of words with a long one.
ENOUGH_SHARE, MUCH_WEIGHT = 0.45, 4
# The weight of shared words that is enough, by how many of them are in the title.
ENOUGH_WEIGHT = {1: 2.0, 2: 1.5}
CLOSE_COSINE, SHARE_IF_CLOSE = 0.6, 0.25


def strong_matches(vault: Vault, where: Where, prompt: str, by_meaning: bool) -> list[Hit]:
    hits = (
        vault.recall(where, prompt, 1)[0] if by_meaning else vault.rank(where, prompt, MAX_MATCHES)
    )
    question = Question.read(prompt)
    return [hit for hit in hits[:MAX_MATCHES] if _is_strong(hit, question)]


def _is_strong(hit: Hit, question: Question) -> bool:
    words, weight, share = hit.overlap
    is_close = (hit.cosine or 0) >= CLOSE_COSINE and words > 1 and share >= SHARE_IF_CLOSE
    if hit.exact or is_close:
        return True
    if share < ENOUGH_SHARE and weight < MUCH_WEIGHT:
        return False
    in_title = min(len(question.topics_in(terms(hit.record.title))), max(ENOUGH_WEIGHT))
    return in_title > 0 and weight >= ENOUGH_WEIGHT[in_title]
