"""Words that count as each other, though they have different stems."""

from functools import cache

from crystal_records.search.terms import query_terms

# A question says "did we choose" where the record says "chose", and no stemmer joins those.
_IRREGULAR = """
    become/became begin/began/begun break/broke/broken bring/brought build/built buy/bought
    catch/caught child/children choose/chose/chosen come/came draw/drew/drawn drive/drove/driven
    eat/ate/eaten fall/fell/fallen feel/felt find/found fly/flew/flown forget/forgot/forgotten
    freeze/froze/frozen get/got/gotten give/gave/given go/went/gone/goes grow/grew/grown hang/hung
    hear/heard hide/hid/hidden hold/held keep/kept know/knew/known lead/led learn/learnt leave/left
    lose/lost make/made mean/meant meet/met pay/paid person/people ride/rode run/ran say/said
    see/saw/seen sell/sold send/sent show/shown sing/sang/sung sleep/slept speak/spoke/spoken
    spend/spent steal/stole/stolen take/took/taken teach/taught tell/told think/thought
    throw/threw/thrown wake/woke wear/wore/worn win/won write/wrote/written
"""

# A question spells out what code and commit messages shorten.
_SHORTENED = """
    address/addr application/app argument/arg/args array/arr attribute/attr authentication/auth
    boolean/bool buffer/buf calculate/calc certificate/cert character/char column/col command/cmd
    configuration/config/conf/cfg context/ctx database/db dependency/deps dictionary/dict
    directory/dir/folder documentation/docs environment/env error/err function/func image/img
    information/info initialize/initialise/init integer/int kubernetes/k8s length/len library/lib
    maximum/max message/msg minimum/min number/num object/obj package/pkg parameter/param
    postgresql/postgres repository/repo source/src string/str temporary/temp/tmp value/val
    variable/var
"""


def forms_of(word: str) -> list[str]:
    """The terms that count as this one. The first stands for them all."""
    return _families().get(word, [word])


@cache
def _families() -> dict[str, list[str]]:
    families = [query_terms(family) for family in (_IRREGULAR + _SHORTENED).split()]
    return {form: family for family in families for form in family}
