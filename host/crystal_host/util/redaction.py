"""Take secrets out of text before it is stored. docs/redaction.md lists what is caught.

Each pass has a cheap test in front of it and compiles its patterns on first use. Every repeat
in a pattern is bounded or covers text that is not scanned again, which keeps the time linear.
"""

import functools
import re

TOKEN = "[REDACTED_TOKEN]"
SECRET = "[REDACTED_SECRET]"

_compiled = functools.cache(re.compile)

_PRIVATE_KEY = r"-{4,5} ?(BEGIN|END) [A-Z0-9 ]{0,30}PRIVATE KEY(?: BLOCK)?(?: ?-{1,5})?"
# What follows the first line of a key that has no last line. Line ends may be JSON-escaped.
_KEY_BODY = r"""(?x)
    (?: (?:[\s>]|\\[rn])*+
        (?: (?:Proc-Type|DEK-Info|Version|Comment):[^\r\n\\]*+
          | (?:[A-Za-z0-9+/=]|\\/){16,}+
          | [A-Za-z0-9+/=]++(?=[ \t]*+(?:[\r\n"'…]|\\[rn]|\.\.\.|\Z)) ) )*+
"""

_TOKENS = r"""(?ax)
    (?=[A-Zac-hlnprstwxy])
    (?: (?<![A-Za-z0-9]) | (?<=\\[nrt]) | (?<=%[0-9A-F]{2}) )
    (?: (?:gh[pousr]_|github_pat_)\w{20,}
      | sk-(?!(?:[a-z]{1,14}-){2,12}[a-z]{1,14}(?![\w-]))[\w-]{20,}  # Not sk-learn-and-so-on.
      | (?:xox[abeprs]|xapp)-[A-Za-z0-9-]{10,}
      | gl(?:pat|rt|dt|ptt)-[\w-]{20,}(?:\.[0-9a-z]{2}\.[0-9a-z]{9})?
      | (?:[sr]k_(?:live|test)|whsec)_[A-Za-z0-9]{16,}
      | (?:AKIA|ASIA)[A-Z0-9]{16}(?![A-Za-z0-9])
      | AIza[\w-]{35,} | (?:ya29\.|GOCSPX-|hvs\.)[\w-]{20,} | pypi-AgE[\w-]{30,}
      | (?:hf_|npm_|gsk_|r8_|xai-|pplx-|do[opr]_v1_|shp(?:at|ca|ss)_|lin_api_|ntn_)[A-Za-z0-9]{30,}
      | dckr_pat_[\w-]{20,} | tskey-[a-z]{3,8}-[\w-]{20,} | AGE-SECRET-KEY-1[A-Z0-9]{50,}
      | SG\.[\w-]{16,64}+\.[\w-]{16,} | crystal_[0-9a-f]{64,}
      | (?<=hooks\.slack\.com/services/)T[A-Za-z0-9/]{20,}
      | eyJ(?:(?!-eyJ|_eyJ)[\w-]){8,}+\.[\w-]*+(?:\.[\w-]++|\.(?=\.)){1,3}
    )
"""
# No token is shorter than this run, and few words are as long.
_LONG_RUN = b"x" * 15
_RUNS = bytes(ord("x" if chr(b).isalnum() or chr(b) in "_-./" else " ") for b in range(256))

_URL_PASSWORD = r"""(://[^\s:/?#"<>]{0,256}+:)([^\s/?#"<>]+)(?=@[\w\[])"""
_HEADER = r"""(?aix)
    ( authorization \\?["']?\]? [ \t]*+[:=][ \t]*+ \\?["']? (?:bearer|basic|token|bot|apikey)[ \t]++
    | (?P<loose> authorization \\?["']?\]? [ \t]*+[:=][ \t]*+ \\?["']? (?!bearer\b)
               | \bbearer[ \t]++ ) )
    (?P<value>[\w+/~=-]++(?:[.:|][\w+/~=-]++)*+)
"""
_COOKIE = r"""(?ai)(cookie\\?["']?:[ \t]*+\\?["']?[\w.-]{1,100}+=)((?:[^\r\n"'`\\]|(?<==)")++)"""

_HINTS = ("pass", "pwd", "secret", "token", "key", "credential", "auth", "sig")
_NAME = r"""(?aix)
    (?=[acempstk_?&])
    (?P<name>
        (?: pass(?:word|wd|phrase) | [_](?:pass|pwd|auth) | secret | token | credentials?
          | (?:api|access|private|secret|signing|encryption|master|account)[_-]?key
          | [?&](?:sig|x-amz-signature)(?==) )
        (?:[_-](?:base|value|prod|dev|test|old|new)|_?\d{1,2})? )
    (?: \\?["']\]? | \*\*|` )? (?P<before>[ \t]*+)
    (?P<sign> :[ ]?(?:str|string|String)[ ]?= | := | => | =(?![=~]) | :(?!:)(?:\*\*(?=[ ]))? )
    (?P<after>[ \t]*+)
"""
_QUOTED = r"""(?x)
    [bru]? (?: "{3}((?s:.)+?)(?:"{3}|\Z) | '{3}((?s:.)+?)(?:'{3}|\Z)
      | "((?:[^"\\\r\n]|\\.)*+) | '((?:[^'\\\r\n]|\\.|'')*+) | `([^`\r\n]*+)
      | \\"((?:[^"\\\r\n]|\\[^"\r\n])*+) )
"""
_PLACEHOLDER = r"""(?x)
    (?: \[REDACTED(?:_SECRET|_TOKEN)?\] | \$[A-Z_][A-Z0-9_]{0,80} | \$[a-z_]{1,80} | \$\d
      | \$?\{\{[^{}\n]{1,200}\}\} | \$?\{[\w.]{0,80}\} | \$\([^()\n]{1,200}\)
      | <[A-Za-z _-]{1,80}> | %\w{1,80}% | %s | \*{3,80} | \.{3} | … | [xX]{3,80}
      | (?i:your[_-][a-z_-]{1,60}) )
"""
_CODE = r"""(?x)
    (?: (?i:none|null|nil|true|false|undefined) | ~ | \[\] | [\[{(](?=\s|\Z)
      | (?:self|this|args|config|settings|process\.env|os|var)(?:\.[A-Za-z_]{1,80}){1,8} )
"""
_CALL = r"""[A-Za-z_][A-Za-z_.]{0,80}+(?:\((?:[)"'\s]|[A-Za-z_.]{1,80}+[),=(])|\[["'A-Za-z])"""
_TYPE = r"""(?x)
    (?: str|bytes|int|float|bool|boolean|[sS]tring|number|[aA]ny|unknown|object|dict|list|&str
      | SecretStr|Optional|[A-Za-z]{0,40}Token|required|optional|write|read|inherit|include
      | \w{1,40}<[\w &]{1,40}> )
"""
_VALUE_END = r"""(?:[,;.)\]}"'`\\]{0,8}(?:\s|\Z)|["'`][,:]|\\n)"""
_CLOSERS = ",;.)}\"'`\\"
_LINE_START = r"""[ \t>]*+(?:[-*][ \t]++|export[ ])?["'*`]{0,2}[\w.-]*+"""
_LINE_END = r"[ \t]*+(?:[\r\n#]|\Z)"
_BLOCK = r"[|>][+-]?[ \t]*+\r?\n([ \t]++)"


def redact(text: str) -> str:
    """The text with each secret replaced by a marker. Redacting the result changes nothing."""
    # One replacement can expose another, as when it shortens a line to a single value.
    for _ in range(5):
        previous, text = text, _redact_once(text)
        if text == previous:
            break
    return text


def _redact_once(text: str) -> str:
    if "PRIVATE KEY" in text:
        text = _private_keys(text)
    if _LONG_RUN in text.encode("ascii", "replace").translate(_RUNS):
        text = _compiled(_TOKENS).sub(TOKEN, text)
    if "@" in text and "://" in text:
        text = _compiled(_URL_PASSWORD).sub(_after_prefix, text)
    lower = text.lower()
    if "bearer" in lower or "authorization" in lower:
        text = _compiled(_HEADER).sub(_header, text)
    if "=" in text and "cookie" in lower:
        text = _compiled(_COOKIE).sub(_after_prefix, text)
    before_signs = " ".join(part.rstrip()[-30:] for part in lower.replace("=", ":").split(":")[:-1])
    if any(hint in before_signs for hint in _HINTS):
        text = _assignments(text)
    return text


def _private_keys(text: str) -> str:
    marks = list(_compiled(_PRIVATE_KEY).finditer(text))
    spans = []
    for mark, following in zip(marks, [*marks[1:], None], strict=False):
        if mark[1] == "END":
            continue
        if (
            following
            and following[1] == "END"
            and SECRET not in text[mark.end() : following.start()]
        ):
            spans.append((mark.start(), following.end()))
            continue
        body = _compiled(_KEY_BODY).match(
            text, mark.end(), following.start() if following else len(text)
        )
        if body and body[0]:  # A first line alone is somebody writing about keys.
            spans.append((mark.start(), body.end()))
    return _replace(text, spans)


def _after_prefix(match: re.Match[str]) -> str:
    return match[0] if _compiled(_PLACEHOLDER).fullmatch(match[2]) else match[1] + SECRET


def _header(match: re.Match[str]) -> str:
    value = match["value"]
    is_word = value.isalpha() and value[1:].islower() and len(value) in range(7, 16)
    if match["loose"]:
        is_secret = len(value) >= 12 and _looks_random(value)
    else:
        is_secret = not is_word and value.lower() not in (
            "token",
            "tokens",
            "auth",
            "header",
            "scheme",
        )
    keep = not is_secret or _compiled(_PLACEHOLDER).fullmatch(value)
    return match[0] if keep else match[1] + SECRET


def _assignments(text: str) -> str:
    spans = []
    position = 0
    while name := _compiled(_NAME).search(text, position):
        position = name.end()
        if span := _quoted_value(text, name) or _bare_value(text, name):
            position = span[1]
            value = text[span[0] : span[1]]
            if value == TOKEN or (value.strip() and not _compiled(_PLACEHOLDER).fullmatch(value)):
                spans.append(span)
    return _replace(text, spans)


def _quoted_value(text: str, name: re.Match[str]) -> tuple[int, int] | None:
    # In `input("Password: ")` the quote closes a string.
    if _compiled(r"""["'`](?:[\s),;.]|\Z)""").match(text, name.end()):
        return name.end(), name.end()
    quoted = _compiled(_QUOTED).match(text, name.end())
    return quoted.span(quoted.lastindex or 0) if quoted else None


def _bare_value(text: str, name: re.Match[str]) -> tuple[int, int] | None:
    start, key = name.end(), name["name"].lower()
    tight = name["sign"] == "=" and not name["before"]
    if tight and name["after"]:  # An empty value, then other words.
        return None
    if tight and _compiled(re.escape(TOKEN) + _VALUE_END).match(text, start):
        return start, start + len(TOKEN)
    before = text[max(name.start() - 200, 0) : name.start()].rpartition("\n")[2].lstrip("\ufeff")
    if tight and _compiled(r"[?&][\w.-]*+\Z").search(before + key):
        in_query = _compiled(r"""[^\s&#"'`)\\]*+""").match(text, start)
        return in_query.span() if in_query else None
    if _compiled(f"(?:{_PLACEHOLDER[4:]}|{_CODE[4:]}){_VALUE_END}|{_CALL}", re.X).match(
        text, start
    ):
        return None
    starts_line = _compiled(_LINE_START).fullmatch(before)
    if starts_line and (block := _compiled(_BLOCK).match(text, start)):
        return _block_value(text, block, len(before) - len(before.lstrip()))
    # Only a value that is sure to be replaced may be read to its end, however far that is.
    word = _compiled(r"\S{1,100}").match(text, start)
    if not word:
        return None
    value = word[0].rstrip(_CLOSERS)
    passed_on = value.isidentifier() and value.lower().endswith(key)
    if tight:
        if passed_on and word[0][len(value) :].startswith((",", ")")):  # connect(token=token)
            return None
    else:
        if _compiled(_TYPE).fullmatch(value) or (passed_on and "=" in name["sign"]):
            return None
        if name["sign"] == ":" and not name["after"] and not value.isalnum():  # secret:app/db
            return None
        whole_line = starts_line and _compiled(_LINE_END).match(text, word.end())
        if not whole_line and not _looks_random(value):
            return None
    run = _compiled(r"""\S(?:(?!["'],["'])\S)*+""").match(text, start)
    return (start, start + len(run[0].rstrip(_CLOSERS))) if run else None


def _block_value(text: str, block: re.Match[str], key_indent: int) -> tuple[int, int] | None:
    """The lines of a YAML block scalar."""
    indent = len(block[1])
    if indent <= key_indent:
        return None
    end = block.end()
    for line in _compiled(r"([\r\n]*+)([ \t]*+)[^\r\n]*+").finditer(text, end):
        if not line[0] or (line[1] and len(line[2]) < indent):
            break
        end = line.end()
    return block.end(), end


def _looks_random(value: str) -> bool:
    """Whether a word in the middle of a sentence is more likely a secret than prose."""
    return (
        len(value) >= 6
        and value.isascii()
        and any(map(str.isdigit, value))
        and any(map(str.isalpha, value))
        and not _compiled(r"\d+-[a-z]+").fullmatch(value)  # 32-byte
    )


def _replace(text: str, spans: list[tuple[int, int]]) -> str:
    kept = []
    position = 0
    for start, end in spans:
        kept.append(text[position:start])
        position = end
    return SECRET.join([*kept, text[position:]])
