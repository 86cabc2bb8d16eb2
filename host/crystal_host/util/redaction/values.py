"""What every pass asks: what a value looks like, and how strongly a name claims a secret."""

import functools
import re
from collections.abc import Callable
from enum import IntEnum
from itertools import pairwise

TOKEN = "[REDACTED_TOKEN]"
SECRET = "[REDACTED_SECRET]"

Span = tuple[int, int]

compiled = functools.cache(re.compile)

# The letters that commonly follow each letter in English words.
_FOLLOWERS = """
    a:bcdgiklmnprstuvwxy b:aeijlorsuy c:acehiklmorstu d:adeilorstu e:abcdefgilmnopqrstvwxy
    f:aefilorstu g:aehilnrsu h:aeiort i:abcdefglmnoprstvxz j:e k:eis l:adefilopstuy m:abdeimopsu
    n:acdefgiklnopstuv o:abcdfgiklmnoprstuvw p:aeiloprstuy q:u r:acdefgiklmnoprstuy
    s:acehilopstuy t:acdefhilmoprstuwy u:abcefgilmnprst v:aei w:aehinors x:ceipt y:npst z:e
"""
_COMMON_PAIRS = {row[0] + letter for row in _FOLLOWERS.split() for letter in row[2:]}

_PLACEHOLDER = r"""(?x)
    \[REDACTED(?:_SECRET|_TOKEN)?\] | \$[A-Z_][A-Z0-9_]{0,80} | \$[a-z_][A-Za-z_:]{0,80} | \$\d
    | [$#]?\{\{.{0,200} | [$#]\{.{0,200} | \$\(.{0,200} | \{(?:[\w.()\[\]'"!:]{0,80})\} | <%.{0,200}
    | <[A-Za-z][\w .-]{0,80}> | <[a-z]{1,20} | \[[A-Za-z _-]{1,80}\] | %\w{1,80}% | @[A-Z_]{1,80}@
    | %(?:\(\w{1,80}\))?[srvq] | [\w-]{0,12}(?:\*{3,80}|\.{3}|…|[xX]{3,80}) | \?
    | (?i:<?your[_ -][a-z_ -]{1,60}>?) | [A-Z]{1,20}\d{0,3}(?:_[A-Z]{1,20}\d{0,3}){0,8}_[A-Z]{1,20}
    | [A-Z]{1,20}(?:_[A-Z]{0,20}\d{0,3}){3,12} | \*{4}.{0,200}
"""
# Terms such as `sha256`, which would pass for `hunter2`, and the joints of a camelCase name.
_TECHNICAL = r"""(?x)
    (?i:u?int|float|utf-?|base|sha-?|md|oauth|pkcs\#?|aes-?|pbkdf|rsa|ipv|http|[hre]s|ed|latin)
    (?:8|16|32|64|128|224|256|384|512|2048|25519|1[12]?|[24567])(?!\d)
    | [xX]509 | (?<![a-z])[vV]\d(?!\d) | \d-(?:bit|byte|char|digit)
    | (?<=[a-z]{2})[UI](?:8|16|32|64)(?![a-z\d]) | \\u[0-9A-Fa-f]{4}  # `VecU8`, an escaped letter.
    | (?<=[a-z]{3})(?=[A-Z][a-z]{2}) | (?<=[A-Z]{2})(?=[A-Z][a-z]{4})
"""
_LITERAL = r"""(?x)
    (?i:none|null|nil|nullptr|true|false|undefined|yes|no|on|off) | [01] | \W* | -?\d*\.\d+
    | \d+(?:\.\d+)?e-?\d+ | 0x[0-9A-Fa-f]{1,16}[uUlL]{0,3}
    | [\^~<>=v]{0,2}\d{1,4}(?:\.[\dx*]{1,4}){1,3}(?:-[a-z]{1,8}[.\d]{0,6})?
"""
_EXPRESSION = r"""(?x)
    [&*!$@%\\(\[{<+-]{0,3} [A-Za-z_$][\w$]{0,80}+ (?: [(\[<{] | \??\.[A-Za-z_#$] | -> | :: )
    | [(\[{] | [&*!$@\\/][A-Za-z_$^(] | q[qrw]?/
"""
_TYPE = r"""(?x)
    str|bytes|int|float|bool|boolean|[sS]tring|number|[aA]ny|unknown|object|dict|list|text|never
    | Optional|required|optional|Secret|Password|(?:[A-Z][a-z]+){2,8}|await|new|lambda|function
"""
_STAND_IN = r"(?i)\W*(?:my|your)?[_-]?(?:pass(?:word|wd)?|pwd|token)\W*"
# What code does not have: a word straight after a bracket that closes, or a stray symbol.
_NOT_CODE = r"""(?x)
    (?<![\[*=-])[)\]}>][A-Za-z\d] | [\w(\[{<][#^~`]|\w[@!%$][\w(\[{<@!%$&*]
    | \([^()\[{<]*+[\]}] | \[[^(\[\]{<]*+[)}] | \{[^(\[{}<]*+[)\]]
"""
_WORD = r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+"

# One of these is in every name that claims anything. It is searched for in lower case.
HINT = r"pass|pw|secret|token|key|cred|auth|sig|identified"

_PASSWORDS = ("password", "passwort", "passwd", "passphrase", "passcode", "requirepass")
_FAIR = ("token", "secret", "credential", "credentials", "creds", "pwd", "pw", "identified")
_WEAK = ("key", "keys", "auth", "pass", "secrets", "tokens", "passwords")
_STRONG_TOKENS = ("accesstoken", "refreshtoken", "authtoken", "apitoken")
_STRONG_PAIRS = ("apikey", "clientsecret", "secretkey", *_STRONG_TOKENS)
_SECRET_KEYS = ("access", "private", "signing", "encryption", "master", "account")
_OPEN_KEYS = """
    public pub publishable cache primary foreign sort partition row object idempotency routing
    host socket gpg pgp issue project page next continuation design verifier blob
"""
# After the secret word, these make it the name of something else: `token_url`, `key_id`.
_ABOUT = """
    id ids name names url uri endpoint file path dir type kind length len size count limit hash
    digest fingerprint sha algorithm alg format pattern regex re chars alphabet prefix field
    label code map ref arn version usage oid commit
"""


def replace(text: str, spans: list[Span]) -> str:
    """The text with the marker in place of each span. The spans are in order."""
    kept = []
    position = 0
    for start, end in spans:
        if start >= position:
            kept.append(text[position:start])
        position = max(position, end)
    return SECRET.join([*kept, text[position:]])


def replace_tails(pattern: str, text: str, is_secret: Callable[[re.Match[str]], bool]) -> str:
    """Where a match is a secret, keep only its first group, and put the marker after that."""
    regex: re.Pattern[str] = compiled(pattern)
    return regex.sub(lambda found: found[1] + SECRET if is_secret(found) else found[0], text)


def words_of(name: str) -> list[str]:
    """`dbPassword` and `DB_PASSWORD` both give `db` and `password`."""
    return [word.lower() for word in compiled(_WORD).findall(name)]


def is_placeholder(value: str) -> bool:
    return not value.strip() or bool(compiled(_PLACEHOLDER).fullmatch(value))


def is_stand_in(value: str) -> bool:
    """Whether this is a placeholder, or a word that examples put where a password belongs."""
    return is_placeholder(value) or bool(compiled(_STAND_IN).fullmatch(value))


def is_literal(value: str) -> bool:
    """Whether this is a keyword, a quantity, a version or mere punctuation."""
    return bool(compiled(_LITERAL).fullmatch(value))


def is_expression(value: str) -> bool:
    """Whether this unquoted word starts like a call, a member, an index or a collection."""
    return bool(compiled(_EXPRESSION).match(value))


def is_type(value: str) -> bool:
    return bool(compiled(_TYPE).fullmatch(value.rstrip("?")))


def is_location(value: str) -> bool:
    """Whether this is a URL, a path or a file name, which says where a secret is kept."""
    if compiled(r"[a-z]{2,12}://|arn:|[.~]{1,2}/|[A-Z]:\\").match(value):
        return True
    path = r"""(?x) (?:/[a-z_.-]{2,40}){2} | (?:/[\w-]{1,40}){2,12}\.[a-z]{1,4}\Z
        | [\w./-]{1,100}\.(?:json|pem|key|txt|ya?ml|p12|env)\Z"""
    return bool(compiled(path).match(value))


def looks_generated(value: str) -> bool:
    """Whether a machine chose these characters: few neighbours go together as they do in words."""
    if len(value) < 10 or not value.isascii() or " " in value:
        return False
    usual = odd = 0
    for left, right in pairwise(compiled(_TECHNICAL).sub("_", value[:100])):
        if not (left.isalnum() and right.isalnum()) or (left + right).isdigit():
            continue
        if (left + right).lower() in _COMMON_PAIRS and not (left.islower() and right.isupper()):
            usual += 1
        else:
            odd += 1
    return odd >= 4 and odd >= 0.75 * usual


def is_noise(value: str) -> bool:
    """Whether a value that starts like code is a generated password with symbols in it."""
    is_code = compiled(r"""[$#]\{|\$\(|\\[wdsSn]|\[\^|[(\[]["']|map\[|\(\[\d*\]""").search(value)
    if is_code or len(value) < 6:
        return False
    if value[0].isalnum() and compiled(_NOT_CODE).search(value):
        return True
    has_all_kinds = all(compiled(kind).search(value) for kind in ("[a-z]", "[A-Z]", r"\d"))
    is_call = compiled(r"[a-z]{3}(?:\d\d)?[(\[<]").search(value)
    return has_all_kinds and not is_call and looks_generated(value)


def is_unusual(value: str) -> bool:
    return not is_placeholder(value) and (looks_generated(value) or looks_chosen(value))


def looks_chosen(value: str) -> bool:
    """Whether this is like a password that a person made up, such as `hunter2` or `p@ssword`."""
    if len(value) < 6 or " " in value or not value.isascii():
        return False
    plain = compiled(_TECHNICAL).sub("_", value[:100])
    return bool(compiled(r"[A-Za-z][!@#$%^&*]?\d|\d[A-Za-z]{2}|[a-z][!@$][a-z]").search(plain))


class Claim(IntEnum):
    NONE = 0
    WEAK = 1  # `AZURE_KEY`: only a generated value is a secret.
    FAIR = 2  # `token`: so is one like `hunter2`.
    STRONG = 3  # `password`: so is a plain word, where it cannot be code.


@functools.lru_cache(1024)
def claim_of(name: str) -> Claim:
    words = words_of(name)
    for end in range(len(words), 0, -1):
        if words[end - 1] in _ABOUT.split():
            break
        if claim := _claim_of_ending(words[:end], name):
            # What follows may be a place (`_PRODUCTION`) or a change of subject (`_prompt`).
            if end == len(words) or words[-1] in ("prod", "production", "staging", "dev", "value"):
                return claim
            return Claim.FAIR if claim is Claim.STRONG and name.isupper() else Claim.WEAK
    return Claim.NONE


def _claim_of_ending(words: list[str], name: str) -> Claim:
    before, last = ["", *words][-2:]
    if last.endswith(_PASSWORDS + _STRONG_PAIRS) or before + last in _STRONG_PAIRS:
        return Claim.STRONG
    if last in ("key", "token") and before in _OPEN_KEYS.split():
        return Claim.NONE
    if last == "key" and before in _SECRET_KEYS:
        return Claim.FAIR
    if last in _FAIR or last.endswith(("token", "secret")):
        return Claim.FAIR
    if last in ("pass", "auth") and ("_" in name or name.startswith("-")):
        return Claim.FAIR
    return Claim.WEAK if last in _WEAK or last.endswith(("key", "pass")) else Claim.NONE


def echoes(name: str, value: str) -> bool:
    """Whether the value speaks of the secret, as `new_password` or `Enter your password` does."""
    if any(map(str.isdigit, value[:-1])):
        return False
    return any(word in words_of(name) and len(word) > 2 for word in words_of(value))
