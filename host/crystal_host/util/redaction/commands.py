"""Passwords in command lines: after a program's option, or fed to its standard input."""

import re
from collections.abc import Iterator

from crystal_host.util.redaction import values
from crystal_host.util.redaction.values import SECRET, compiled, is_location, is_stand_in

# Arguments are apart in a shell's line, or in a list such as ["sqlcmd", "-P", "hunter2"].
_GAP = r"""(?:[ ]{1,9}+|["'],[ ]?)"""
_USER = r"""["']?[^\s:%,"']{0,100}+"""
# The programs, and what stands before the password among their arguments.
_OPTIONS = {
    "curl": rf"(?:-[a-zA-Z]{{0,4}}[uU]|--(?:proxy-)?user)(?:{_GAP}|=)?{_USER}:",
    "http https xh": rf"(?:-a|--auth)(?:{_GAP}|=){_USER}:",
    "lftp": rf"-u{_GAP}{_USER},",
    "smbclient rpcclient smbget": rf"(?:-U|--user)(?:{_GAP}|=)?{_USER}%",
    "mysql mysqldump mysqlimport mysqlcheck mysqlshow mysqlsh mysqlpump mysqlbinlog": "-p",
    "mariadb mariadb-dump mariadb-admin 7z 7za 7zz rar unrar": "-p",
    "mysqladmin": "(?:-p|password[ ])",
    "mongo mongosh mongodump mongorestore mongoexport mongoimport mongostat": f"-p{_GAP}?",
    "login cqlsh cypher-shell beeline rabbitmqadmin couchbase-cli mydumper": f"-p{_GAP}?",
    "useradd usermod rdesktop create-keychain unlock-keychain": f"-p{_GAP}",
    "sqlcmd bcp osql isql tsql sqsh mssql-cli ipmitool mosquitto_pub mosquitto_sub": f"-P{_GAP}?",
    "zip unzip": f"-P{_GAP}",
    "ssh-keygen": f"-[NP]{_GAP}",
    "redis-cli redis-benchmark valkey-cli keydb-cli": f"(?:-a|AUTH|auth){_GAP}",
    "ldapsearch ldapadd ldapmodify ldapdelete ldapwhoami ldappasswd": f"-w{_GAP}?",
    "add-generic-password add-internet-password": f"-w{_GAP}",
    "snmpget snmpwalk snmpset": f"-[cAX]{_GAP}",
    "secret": rf"(?:-b|--body|--value)(?:{_GAP}|=)",
    "openssl": rf"""(?:-k{_GAP}|["']?pass:)""",
    "keytool jarsigner": rf"-\w{{0,4}}(?:store|key)pass{_GAP}",
    "plink pscp psftp putty": f"-pw{_GAP}",
    "xfreerdp signtool schtasks cmdkey": "/(?:p|rp|pass)[: ]",
    "sqlplus sqlldr rman expdp impdp": r"(?:userid=)?\w{1,60}+/",
    "htpasswd mosquitto_passwd": r"-[a-zA-Z]{0,4}b\w{0,4}+(?:[ ]\S{1,100}+){1,5}?[ ]"
    r"(?=\S{1,200}+[ ]?(?:[\r\n|;&>]|\Z))",
    "rabbitmqctl": r"(?:add_user|change_password|authenticate_user)[ ]\S{1,100}+[ ]",
    "net": r"(?<=net.)user[ ]\S{1,100}+[ ](?![/*])",
    "ConvertTo-SecureString": r"(?:-String[ ])?(?=[\"'])",
    # The options after this program's own are those of the command that it runs.
    "sshpass": f"(?<=sshpass.)-p{_GAP}?",
}
_OPTION_OF = {name: option for names, option in _OPTIONS.items() for name in names.split()}
_AFTER_A_PROGRAM = r"""(?=(?:\.exe)?(?:[ ]|["'],))"""
_WORDS = bytes(b if b < 128 and (chr(b).isalnum() or chr(b) in "_-") else 32 for b in range(256))
_ARGUMENTS = r"""(?:[^\r\n|;&`]|[;&](?=\S)|(?<=\\)\r?\n){0,300}?"""
_VALUE = r"""
    (?: \\?"(?P<double>(?>(?:[^"\\\r\n]|\\[^"\r\n]){0,200}))\\?" | \$?'(?P<single>[^'\r\n]{0,200}+)'
      | (?P<bare>(?!-)(?>(?:[^\s"'`;]|;(?=\S)){1,200})) )
"""
_PARENTS = "sudo|RUN|docker|podman|az|gh|oc|cf|security|keyvault"
_COMMAND_START = rf"""(?:\A|[\n$|;&(`"'\[]|{_PARENTS})[ ]*+\Z"""
_USER_OPTION = r"[ \"'](?:-[uUD]|--user)"
# A port, or a word of a sentence about the option.
_NO_PASSWORD = r"(?:[\d.]+:)?\d{1,5}(?::\d{1,5})?|(?:option|flag|and|or|to|is|for|with)\W?|\W*"

_READS_A_PASSWORD = r"""
    (?: \bsudo(?:[ ]-\w{1,9}+(?:[ ]\w{1,30}+)?){0,3}?[ ](?:-[a-zA-Z]{0,4}S|--stdin)
      | (?<![\w/.-])(?:(?:ch|smb|k|vnc)?passwd|kinit|su|cryptsetup|sshpass)(?![\w.=:-])
      | --(?:[a-z]{1,20}-){0,2}(?:pass(?:word|wd|phrase)?|token|key)-(?:on-|from-)?stdin
      | --with-(?:token|api-key) | --stdinpass | -pass(?:in|out)?[ ]stdin
      | --pass(?:phrase|word)-(?:fd[ =]0|file[ =](?:-|/dev/stdin))
      | \bhtpasswd[ ]-[a-zA-Z]{0,4}i | \bsecrets?[ ](?:set|put|create)\b | \bvault[ ]login\b )
"""
_PIPED = rf"""(?x)
    (?:echo|printf|yes|Write-Output) (?:[ ]-[neE]{{1,3}}|[ ]["']?%s(?:\\n)?["']?)?[ ]{{1,9}}+
    {_VALUE} [ ]{{0,9}}+\|(?!\|) (?={_ARGUMENTS}{_READS_A_PASSWORD})
"""
_HERE_TEXT = rf"""(?x)
    {_READS_A_PASSWORD}{_ARGUMENTS} <<(?:<[ ]{{0,9}}+|-?[ ]?["']?\w{{1,30}}+["']?\r?\n) {_VALUE}
"""


def redact_commands(text: str) -> str:
    text = _after_options(text)
    if "|" in text and any(word in text for word in ("echo ", "printf ", "yes ", "Write-Output ")):
        text = compiled(_PIPED).sub(_without_input, text)
    if "<<" in text and compiled(r"""<<(?:<|-?[ ]?["']?\w{1,30}+["']?\r?\n)""").search(text):
        text = compiled(_HERE_TEXT).sub(_without_input, text)
    return text


def _programs_in(text: str) -> Iterator[re.Match[str]]:
    # One pattern for all the names would be far slower than this split.
    words = text.encode("ascii", "replace").translate(_WORDS).decode().split()
    for name in _OPTION_OF.keys() & words:
        yield from compiled(name + _AFTER_A_PROGRAM).finditer(text)


def _after_options(text: str) -> str:
    spans = set()
    for program in _programs_in(text):
        before = text[max(program.start() - 20, 0) : program.start()]
        if before[-1:].isalnum():
            continue
        pattern = rf"""(?x){_ARGUMENTS}(?<=[ "']){_OPTION_OF[program[0]]}{_VALUE}"""
        if not (found := compiled(pattern).match(text, program.end())):
            continue
        value = found[found.lastgroup or 0]
        if is_stand_in(value) or is_location(value) or compiled(_NO_PASSWORD).fullmatch(value):
            continue
        # In `find /var/mysql -print`, the program's name is only an argument.
        is_run = compiled(_COMMAND_START).search(before) or compiled(_USER_OPTION).search(found[0])
        if is_run or values.is_unusual(value):
            spans.add(found.span(found.lastgroup or 0))
    return values.replace(text, sorted(spans))


def _without_input(found: re.Match[str]) -> str:
    start, end = found.span(found.lastgroup or 0)
    value = found.string[start:end]
    # `chpasswd` reads `user:password`, and `passwd` reads the password twice.
    lines = value.rpartition(":")[2].removesuffix("\\n").split("\\n")
    if all(is_stand_in(line) or line in ("y", "n", "yes", "YES") for line in lines):
        return found[0]
    return found.string[found.start() : start] + SECRET + found.string[end : found.end()]
