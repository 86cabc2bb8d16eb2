"""Secrets that are known by their place: in a URL, a header, a command or a login call."""

import re

from crystal_host.util.redaction.markers import SECRET, compiled
from crystal_host.util.redaction.values import is_placeholder, looks_chosen, looks_generated

_URL_PASSWORD = r"""(://[^\s:/?#"<>]{0,256}+:)([^\s/?#"<>]+)(?=@[\w\[])"""
_HEADER = r"""(?aix)
    ( authorization \\?["']?\]? [ \t]*+[:=,][ \t]*+ \\?["']?
      (?:bearer|basic|token|bot|apikey)[ \t]++
    | (?P<loose> authorization \\?["']?\]? [ \t]*+[:=][ \t]*+ \\?["']? (?!bearer\b)
               | \bbearer[ \t]++ ) )
    (?P<value>[\w+/~=-]++(?:[.:|][\w+/~=-]++)*+)
"""
_COOKIE = r"""(?ai)(cookie\\?["']?:[ \t]*+\\?["']?[\w.-]{1,100}+=)((?:[^\r\n"'`\\]|(?<==)")++)"""
_SESSION_NAME = r"(?i)(?:sid|sess|auth|token|jwt|login)\w{0,20}="
_COMMANDS = ("curl ", "mysql", "mariadb", "sshpass", " login ", "redis-cli", "mongo")
_LOGIN_OPTION = r"""(?x)
    ( \bcurl\b .{0,200}? [ ](?:-u|--user)[ =]?["']?[^\s:]{0,100}+:
    | \b(?:mysql|mariadb)\w{0,8}\b .{0,200}? [ ]-p["']?
    | \b(?:sshpass|login|mongo\w{0,8})\b .{0,200}? [ ]-p[ ]?["']?
    | \bredis-cli\b .{0,200}? [ ]-a[ ]["']? )
    ([^\s"'`]++)
"""
# `auth=("ann", "hunter2")` and `BasicAuth("ann", "hunter2")`.
_LOGIN_PAIR = r"""(?x)
    ( (?:[aA]uth|Credentials?) [ ]?=?[ ]? \(
      (?:"[^"\n]{1,80}"|'[^'\n]{1,80}'|[\w.]{1,40}),[ ]?["'] )
    ([^\s"']{1,200}+)(?=["']\))
"""
_STAND_IN = r"(?i)\W*(?:my|your)?[_-]?(?:pass(?:word|wd)?|pwd?|token)\W*"


def redact_logins(text: str) -> str:
    if "@" in text and "://" in text:
        text = compiled(_URL_PASSWORD).sub(_url_password, text)
    lower = text.lower()
    if "bearer" in lower or "authorization" in lower:
        text = compiled(_HEADER).sub(_header, text)
    if "=" in text and "cookie" in lower:
        text = compiled(_COOKIE).sub(_cookie, text)
    if " -" in text and any(command in text for command in _COMMANDS):
        text = compiled(_LOGIN_OPTION).sub(_login_password, text)
    if "auth" in lower or "credential" in lower:
        text = compiled(_LOGIN_PAIR).sub(_login_password, text)
    return text


def _url_password(match: re.Match[str]) -> str:
    stays = is_placeholder(match[2]) or compiled(_STAND_IN).fullmatch(match[2])
    return match[0] if stays else match[1] + SECRET


def _cookie(match: re.Match[str]) -> str:
    if is_placeholder(match[2].partition(";")[0]):
        return match[0]
    values = compiled(r"(?:\A|=)([^;=]++)").findall(match[2])
    goes = compiled(_SESSION_NAME).search(match[0]) or any(map(_is_unusual, values))
    return match[1] + SECRET if goes else match[0]


def _is_unusual(value: str) -> bool:
    return not is_placeholder(value) and (looks_generated(value) or looks_chosen(value))


def _login_password(match: re.Match[str]) -> str:
    return match[1] + SECRET if _is_unusual(match[2]) else match[0]


def _header(match: re.Match[str]) -> str:
    value = match["value"]
    if match["loose"]:
        goes = looks_generated(value) or (len(value) >= 12 and looks_chosen(value))
    else:
        is_word = value.isalpha() and value[1:].islower() and len(value) in range(7, 16)
        goes = not is_word and value.lower() not in ("token", "auth", "header", "scheme", "tokens")
    is_cut_short = len(value) < 12 and value.endswith(("_", "-"))  # Bearer hf_...
    stays = is_cut_short or is_placeholder(value) or compiled(_STAND_IN).fullmatch(value)
    return match[1] + SECRET if goes and not stays and "://" not in value else match[0]
