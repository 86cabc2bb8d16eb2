"""Secrets known by their shape, as tokens and private keys are, or by their place in a login."""

import re
from functools import lru_cache

from crystal_host.util.redaction import values
from crystal_host.util.redaction.values import SECRET, TOKEN, compiled, replace, replace_tails

# A token starts a word, or follows an escape, a percent code or a terminal colour code.
_TOKENS = r"""(?ax)
    (?: (?<![A-Za-z0-9]) | (?<=\\[nrt]) | (?<=%[0-9A-F]{2}) | (?<=\\u00[0-9a-fA-F]{2})
      | (?<=\[[mK]) | (?<=[\[;]\d[mKG]) | (?<=[\[;]\d\dm) | (?<=[\[;]\d\d\dm) )
    (?=[\w.~:|/+-]{15})
    (?: (?:gh[pousr]_|github_pat_)\w{20,}
      | sk-(?!ssh-|ecdsa-)  # Types of SSH key.
        (?!(?:[a-z]{1,14}-){2,12}[a-z]{1,14}(?![\w-]))[\w-]{20,}  # Not sk-learn-and-so-on.
      | (?:xoxe\.)?(?:xox[abeoprs]|xapp)-[A-Za-z0-9-]{10,}
      | gl(?:pat|rt|dt|ptt|cbt|ft|ffct|imt|agent|oas|soat)-[\w-]{20,}
        (?:\.[0-9a-z]{2}\.[0-9a-z]{9}|\.[0-9a-z]{9}\b)?
      | (?:[sr]k_(?:live|test|prod)|whsec)_[A-Za-z0-9]{16,}
      | (?:AKIA|ASIA|ABIA)[A-Z0-9]{16}(?![A-Za-z0-9])
      | AIza[\w-]{35,} | (?:ya29\.|GOCSPX-|hv[sb]\.)[\w-]{20,} | pypi-AgE[\w-]{30,}
      | (?:hf_|npm_|gsk_|r8_|xai-|pplx-|do[opr]_v1_|shp(?:at|ca|pa|ss)_|lin_api_|ntn_)
        [A-Za-z0-9]{30,}
      | dckr_pat_[\w-]{20,} | tskey-[a-z]{3,8}-[\w-]{20,} | AGE-SECRET-KEY-1[A-Z0-9]{50,}
      | SG\.[\w-]{16,64}+\.[\w-]{16,} | crystal_[0-9a-f]{64,}
      | (?:dapi|SK|key-)[0-9a-f]{32}\b | [0-9a-f]{32}-us\d\d?\b | pat\w{14}\.[0-9a-f]{64}
      | \d{8,12}:AA[\w-]{33} | [\w~.]{3}\dQ~[\w~.-]{31,} | \w{14}\.atlasv1\.[\w=-]{60,}
      | (?<=hooks\.slack\.com/services/)T[A-Za-z0-9/]{20,}
      | (?<=discord\.com/api/webhooks/)\d{17,20}/[\w-]{60,}
      | eyJ(?>(?:(?!-eyJ|_eyJ)[\w-]){8,})\.[\w-]*+(?:\.[\w-]++|\.(?=\.)){1,3}
      # Ordinary names could start like these, so what follows must look generated.
      | (?: ATATT3|AKCp|CLOJARS_|EZ[AT]K|GR1348941|HRKU-|LTAI|NRAK-|PMAK-|api_org_|dp\.(?:pt|st)\.
          | duffel_(?:live|test)_|fio-u-|fo1_|glsa_|p8e-|pnu_|pscale_(?:tkn|pw|oauth)_|pul-|rdme_
          | rubygems_|sb_secret_|sbp_|sgp_|sha256~|shippo_(?:live|test)_|sntryu_|sq[apu]_
          | sq0(?:atp|csp)-|tfp_|xkeysib-|dt0c01\.\w{24}\.|ico-|tk-us-|v1\.0-[0-9a-f]{24}-
          | [MNO][\w-]{23,25}\.[\w-]{6}\. )  # Discord.
        (?P<tail>[\w-]{20,}+=*+)
      | (?:ABSK|EAA[MC](?=\w{100})|glc_|fm2_|ops_(?=eyJ)|sntrys_) (?P<base64>[\w+/=]{40,}+)
    )
"""
_SHORTEST_TOKEN, _LONGEST_CACHED = 15, 200

_KEY_MARK = r"-{4,5} ?(BEGIN|END) [A-Z0-9 ]{0,30}PRIVATE KEY(?: BLOCK)?(?: ?-{1,5})?"
# What follows the first line of a key. Line ends may be JSON-escaped.
_KEY_BODY = r"""(?x)
    (?>(?: (?>(?:[\s>]|\\[rn])*)
        (?: (?:Proc-Type|DEK-Info|Version|Comment):[^\r\n\\]*+
          | (?>(?:[A-Za-z0-9+/=]|\\/){16,})
          | [A-Za-z0-9+/=]++(?=[ \t]*+(?:[\r\n"'…]|\\[rn]|\.\.\.|\Z)) ) )*)
"""
_KEY_END_BACKWARDS = r"\s++[A-Za-z0-9+/=]++(?>(?:\s++[A-Za-z0-9+/]{40,}+)*)"

# A password may hold anything but the start of the next address, a query or the next string.
_IN_PASSWORD = r"""(?:(?!://|/\w{0,60}+\?\w{1,60}+=|["'][,:]["'])\S)"""
_FULL_HOST = r"@(?:[a-z\d-]{1,63}+\.){1,9}[a-z\d]{1,20}+(?::\d{1,5}+)?/"
# It ends before a host that has a path, or else at the last `@`.
_URL_PASSWORD = rf"""(?x)
    (://(?P<user>[^\s:/?#"<>\[]{{0,256}}+):)
    (?P<password> {_IN_PASSWORD}+?(?={_FULL_HOST}) | {_IN_PASSWORD}+(?=@[\w\[/$<{{%])
                | (?:[\w!#$%&*+-]{{1,40}}+[ ]){{1,4}}[\w!#$%&*+-]{{1,40}}+(?=@\w) )
"""
_PORT = r"""(?:\d{1,5}|(?i:port)|[$#]?\{[^{}]{0,60}\}|\$\w+|<[\w-]+>|%[sd])[/?#"'`<>,;)\] ]"""
_DATABASE_SCHEME = r"(?:sql|postgres|db|redis|amqp)[\w+]{0,12}\Z"
# `app:hunter2@tcp(db)/shop`, `app:hunter2@db:5432` and Oracle's `app/hunter2@//db`.
_DSN_PASSWORD = r"""(?x)
    (?<![^\s"'`=(]) ( jdbc:oracle:\w{1,9}:\w{1,64}+/ | \w{1,64}+/(?=[^\s/]{1,200}@(?://|[\w.-]{1,99}:\d))
                    | (?P<user>[A-Za-z_][\w.-]{0,63}+):(?!:|//) )
    (?P<password>\S{1,200})
    (?=@(?: (?P<driver>(?:tcp[46]?|unix|cloudsql)\(|\([\w.:-]{1,99}\)/|//?\w)
          | (?!sha\d)[A-Za-z] | \d{1,3}(?:\.\d{1,3}){3} ))
"""
# Before a colon, these begin an address or a package's name, and are no user.
_NOT_A_USER = r"""(?ix)
    .*(?:mail|mailto|account|author|contact|id) | news|sips?|xmpp|acct|from|to|b?cc|user|group|owner
    | npm|jsr|pkg|github|workspace|patch|git|ssh|scm
"""
_PGPASS_LINE = r"(?<![\w.:-])([\w.*-]{1,99}+:(?:5432|\*):[\w*-]{1,63}+:[\w*-]{1,63}+:)(\S{1,200}+)"
_HEADER = r"""(?aix)
    ( authorization \\?["']?\]? [ \t]*+[:=,][ \t]*+ \\?["']?
      (?:bearer|basic|token|bot|apikey)[ \t]++
    | (?P<loose> authorization \\?["']?\]? [ \t]*+[:=][ \t]*+ \\?["']? (?!bearer\b)
               | \bbearer[ \t]++ ) )
    (?P<value>[\w+/~=-]++(?>(?:[.:|][\w+/~=-]++)*))
"""
_COOKIE = r"""(?ai)(cookie\\?["']?:[ \t]*+\\?["']?[\w.-]{1,100}+=)((?>(?:[^\r\n"'`\\]|(?<==)")+))"""
_SESSION_NAME = r"(?i)(?:sid|sess|auth|token|jwt|login)\w{0,20}="
# `auth=("ann", "hunter2")` and `BasicAuth("ann", "hunter2")`.
_LOGIN_PAIR = r"""(?x)
    ( (?:[aA]uth|Credentials?|[lL]ogin|[aA]uthenticate|[sS]ign_?[iI]n) [ ]?=?[ ]? \(
      (?:"[^"\n]{1,80}"|'[^'\n]{1,80}'|[\w.]{1,40}),[ ]?["'] )
    ([^\s"']{1,200}+)(?=["']\))
"""


def redact_tokens(text: str) -> str:
    for word in [word for word in text.split() if len(word) >= _SHORTEST_TOKEN]:
        if _holds_token(word) if len(word) > _LONGEST_CACHED else _holds_token_cached(word):
            return str(compiled(_TOKENS).sub(_token_marker, text))
    return text


def _holds_token(word: str) -> bool:
    return bool(compiled(_TOKENS).search(word))


# Most long words are paths and names, which come again and again.
_holds_token_cached = lru_cache(10_000)(_holds_token)


def _token_marker(match: re.Match[str]) -> str:
    tail = match["tail"] or match["base64"]
    return match.group() if tail and not values.looks_generated(tail) else TOKEN


def redact_private_keys(text: str) -> str:
    if "PRIVATE KEY" not in text:
        return text
    marks = list(compiled(_KEY_MARK).finditer(text))
    spans = []
    if marks and marks[0][1] == "END":  # The start was cut off, as by `tail`.
        body = compiled(_KEY_END_BACKWARDS).match(text[: marks[0].start()][::-1])
        if body and values.looks_generated(body[0][-64:]):
            spans.append((marks[0].start() - body.end(), marks[0].end()))
    for mark, following in zip(marks, [*marks[1:], None], strict=False):
        if mark[1] == "END":
            continue
        limit = following.start() if following else len(text)
        body = compiled(_KEY_BODY).match(text, mark.end(), limit)
        between = text[mark.end() : limit]
        # Code that reads keys holds both lines too, but no key between them.
        runs = compiled(r"[A-Za-z0-9+/]{16,}").findall(between)
        holds_key = (body and body[0]) or any(map(values.looks_generated, runs))
        if following and following[1] == "END" and holds_key and SECRET not in between:
            spans.append((mark.start(), following.end()))
        elif body and body[0]:  # A first line alone is somebody writing about keys.
            spans.append((mark.start(), body.end()))
    return replace(text, spans)


def redact_logins(text: str) -> str:
    """Secrets in a URL, a DSN, a header or a login call."""
    if "@" in text:
        lines = replace_tails(_URL_PASSWORD, text, _is_url_password).split("\n")
        text = "\n".join(
            replace_tails(_DSN_PASSWORD, line, _is_dsn_password) if "@" in line else line
            for line in lines
        )
    if ":5432:" in text or ":*:" in text:
        text = replace_tails(_PGPASS_LINE, text, lambda found: not values.is_stand_in(found[2]))
    lower = text.lower()
    if "bearer" in lower or "authorization" in lower:
        text = replace_tails(_HEADER, text, _is_header_secret)
    if "=" in text and "cookie" in lower:
        text = replace_tails(_COOKIE, text, _is_session_cookie)
    ends_a_call = '")' in text or "')" in text
    if ends_a_call and any(word in lower for word in ("auth", "credential", "login", "sign")):
        text = replace_tails(_LOGIN_PAIR, text, lambda found: values.is_unusual(found[2]))
    return text


def _is_url_password(match: re.Match[str]) -> bool:
    password, user = match["password"], match["user"]
    if compiled(_PORT).match(password):
        # Only a database's address has no `@` in its path, as `http://host:80/a@b` has.
        scheme = match.string[max(match.start() - 30, 0) : match.start()]
        is_host = "." in user or user == "localhost" or " " in password or "=" in password
        if is_host or not compiled(_DATABASE_SCHEME).search(scheme):
            return False
    return not values.is_stand_in(password)


def _is_dsn_password(match: re.Match[str]) -> bool:
    password = match["password"]
    if values.is_stand_in(password) or "://" in password or SECRET in password:
        return False
    if match["driver"]:
        return True
    is_code = compiled(r"""\A[\w.]*[("'\[{].*["']|\A\w+:|\.\w+/""").search(password)
    is_address = compiled(_NOT_A_USER).fullmatch(match["user"] or "")
    return not (is_code or is_address) and (
        values.is_unusual(password) or values.is_noise(password)
    )


def _is_session_cookie(match: re.Match[str]) -> bool:
    if values.is_placeholder(match[2].partition(";")[0]):
        return False
    contents = compiled(r"(?:\A|=)([^;=]++)").findall(match[2])
    return bool(compiled(_SESSION_NAME).search(match[0])) or any(map(values.is_unusual, contents))


def _is_header_secret(match: re.Match[str]) -> bool:
    value = match["value"]
    is_cut_short = len(value) < 12 and value.endswith(("_", "-"))  # Bearer hf_...
    if is_cut_short or values.is_stand_in(value) or "://" in value:
        return False
    if match["loose"]:
        return values.looks_generated(value) or (len(value) >= 12 and values.looks_chosen(value))
    is_word = value.isalpha() and value[1:].islower() and len(value) in range(7, 16)
    return not is_word and value.lower() not in ("token", "auth", "header", "scheme", "tokens")
