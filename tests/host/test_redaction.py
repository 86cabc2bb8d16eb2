import pytest
from benchmarks.invented_secrets import SPELLINGS
from hypothesis import example, given
from hypothesis import strategies as st

from crystal_host import redact

TOKEN, SECRET = "[REDACTED_TOKEN]", "[REDACTED_SECRET]"
TAIL = "a1B2" * 10
BEGIN, END = (f"-----{word} RSA PRIVATE" + " KEY-----" for word in ("BEGIN", "END"))
UUID = "5be07c12-9a41-4d6e-8f23-71c0aa94e3b8"
COLOURED = ["\x1b[32m{}\x1b[0m", "\x1b[1;38;5;208m{}", "\\033[0m{}", "\x1b[K{}"]
RANDOM = "q8Zr" + "T2vLx9" + "Kd4WbN"
PREFIXES = "ghp_ gho_ ghs_ github_pat_ sk- sk-ant-api03- xoxb- glpat- sk_live_ AIza hf_ npm_ ya29."


@pytest.mark.parametrize(
    "token",
    [
        *(prefix + TAIL for prefix in PREFIXES.split()),
        "sk-" + "a" * 20,
        "xoxp-" + "1" * 10,
        "AKIA" + "A1" * 8,
        f"eyJ{TAIL}.eyJ{TAIL}.{TAIL}",
    ],
)
@pytest.mark.parametrize("around", ["{}", "Use {}.", '"a\\n{}"', "密钥{}是", "_{} x", *COLOURED])
def test_provider_tokens_are_replaced(token, around):
    assert redact(around.format(token)) == around.format(TOKEN)


def test_our_own_http_tokens_are_replaced(box):
    token = box.run("token", "new", "ci").stdout.strip()
    assert redact(f"crystal_host takes {token} here") == f"crystal_host takes {TOKEN} here"


@pytest.mark.parametrize(
    ("around", "secret"),
    [
        ("password=§", "x"),
        ("(use token=§)", "abc"),
        ("api-key=§", "abc.def"),
        ("SECRET=§", "12"),
        ("db.password=§", "hunter"),
        ("db.password = §;", RANDOM),
        ('"password": "§"', r"\u30d1\u30b9"),
        ("client.SetBasicAuth(user, '§')", "hunter2"),
        ('secret="§"', "two words"),
        ("password: §", "password123"),
        ("Server=db;Pwd=§;Uid=app", "hunter"),
        ("<password>§</password>", "hunter"),
        ("f(token=§,retries=3)", RANDOM),
        ("[api_key=§]", RANDOM),
        ("The password is §.", "hunter2"),
        ("\x1b[1mToken:\x1b[0m \x1b[32m§\x1b[0m", RANDOM),
        *((spelling, RANDOM) for spelling in SPELLINGS["development"]),
        ("export DB_PASSWORD=§ next", "p&ss#(1"),
        ("AWS_SECRET_ACCESS_KEY=§", "a/b+c="),
        ("run `--api-key=§` now", "x"),
        ("PASSWORD=§", "$2b$12$abc"),
        ("token=§", UUID),
        ("token=§", "ghp_" + TAIL),
        ("password=§", "x" + "y" * 500),
        ("db:\r\n  password: § # old\r\n", "hunter"),
        ("password: §", "hunter2"),
        ("- client_secret: §", "secret"),
        ("password = §", "hunter"),
        ("**Password:** §", "hunter2"),
        ("use password: § there", "hunter2"),
        ("password: |\n  §\nuser: me", "one\n  two"),
        ('{"apiKey":"§","a":1}', 'two \\" words'),
        ('{\\"token\\": \\"§\\"}', "x"),
        ("token: str = '§'", "x"),
        ('password="§', "cut off"),
        ("https://h/?a=1&access_token=§&b=2", "x"),
        ("postgres://app:§@db/main", "p@ss"),
        ("redis://:§@db", "x"),
        ("curl -H 'Authorization: Bearer §' h", "abc"),
        ("Authorization: Basic §", "dTpw=="),
        ("send Bearer § along", TAIL),
        ("X-Api-Key: §", "abc"),
        ("Cookie: sid=§\nHost: h", "1; b=2"),
        ("a\n§\nb", f"{BEGIN}\n{TAIL}\n{END}"),
        ("§\n\nThen some prose.", f"{BEGIN}\nProc-Type: 4,ENCRYPTED\n\n{TAIL}\nabc"),
        ('{"private_key": "§"}', f"{BEGIN}\\n{TAIL}\\nab"),
        ("§ and so on", f"{BEGIN} {TAIL} {TAIL}"),
    ],
)
def test_only_the_secret_is_replaced(around, secret):
    expected = around.replace("§", SECRET)
    assert redact(around.replace("§", secret)) == expected
    assert redact(expected) == expected


@pytest.mark.parametrize(
    "text",
    [
        "the password: it must be long",
        "Password: it must be long",
        "token budget",
        "    pub master_secret: PayloadU8,",
        "pub type PresharedKeyBinders = VecU16OfPayloadU8;",
        "state.baseSecret = nplus1;",
        "?(c.token=i,c.state=null):b",
        "'userpassword' => '/Validator/Constraints/UserPassword.php',",
        "sed 's/password=[^ ]*/password=******/g;s/a/b/'",
        r"-keypasswd \uBA85\uB839\uC774 -storepasswd \u548C",
        "{NULL IDENTIFIED BY id-hmacWithSHA224} {params IDENTIFIED BY id-PBKDF2}",
        "Added here to pass KrbKdcRep.check:73",
        f'verifierKey = "{RANDOM}"',
        'get(url, auth=("user", "pass"))',
        "@token ||= fetch_token",
        "sk-ssh-ed25519-cert-v01@openssh.com",
        "cancelToken: defaultToConfig2,",
        "{this.token=e,this.next=t}",
        "uri.replace(/(proxyPassword=)([^&]+)/gi, mask)",
        "        request, access_token=None):",
        '"password": "string?",',
        'NO_PASSWORD = """\n[server]\nusername:me\n"""',
        "if proxy_passwd:\n    proxy_passwd = unquote(proxy_passwd)",
        "def __init__(self, passwd=None):",
        "login(user, password=pw, token=tok)",
        "token = secrets.token_hex(32)",
        "password: req.body.password,",
        "password = form.cleaned.value",
        "    password = other",
        "    api_key=api_key,",
        "credentials: UserCredentials",
        "password: SecretBytes",
        "secret: Uint8Array;",
        "private_key: MLDSA44Ed25519PrivateKey",
        "cost_per_token=0.002",
        "pad_token=0 max_token=4096",
        "Design token: color-blue-500",
        "token: spacing-4",
        'token = "comment"',
        'unk_token="[UNK]"',
        'fetch(url, {credentials: "same-origin"})',
        '"password": "Enter your password"',
        '"pbkdf2-password": "^1.2.1",',
        'os.getenv("API_KEY", "")',
        'fields = ["password", "email"]',
        "<password>${env.PW}</password>",
        "PASSWORD_FILE=/run/secrets/db TOKEN_URL=https://h/v2",
        "PWD=/home/ann/src",
        "#define CKA_PASSWORD_CHECK 0xce534356UL",
        "postgres://user:password@host",
        "Set-Cookie: theme=dark",
        "The password is stored in the keychain.",
        f"cache_key={RANDOM} public key: {RANDOM} key: {UUID}",
        f'start = "{BEGIN}"\nend = "{END}"',
        "max_tokens=100, token_limit=5",
        "token: str",
        "def f(token: str, password: str | None = None):",
        "connect(token=token, password=None)",
        "token = get_token()",
        'api_key=os.environ["KEY"]',
        'input("Password: ") or print("no")',
        "if token == other: Token::new()",
        "id-token: write",
        "TOKEN=$TOKEN password=${PW} secret=<your secret> token='{{ token }}'",
        "token: ${{ secrets.TOKEN }}",
        "PASSWORD=\nUSER=me",
        "Authorization: Bearer $TOKEN",
        "Authorization: Bearer YOUR_TOKEN",
        "the bearer of bad news",
        "https://u:${PW}@h ssh://git@h:22/a https://h:80/a@b",
        "sk-learn-pipeline-notes-for-later task-" + "a1" * 15,
        f"commit {'3dafaa31' * 5}, id: {UUID}",
        f"It starts with {BEGIN} and goes on.",
        "lone \ud800 surrogate",
    ],
)
def test_text_without_a_secret_is_unchanged(text):
    assert redact(text) == text


PIECES = [
    *"=: \n\"'@&x.",
    "token",
    "password",
    "hunter2",
    "$A",
    "a://u:",
    "ghp_" + TAIL,
    BEGIN,
    END,
]
PIECES += ["Authorization: Bearer ", "Cookie: a=", "password=", "token: ", "|\n ", SECRET]
PIECES += [RANDOM, "API key", " is ", "<password>", "</", "(", ",", ";", "curl -u a:", "--token "]


@given(st.lists(st.sampled_from(PIECES), max_size=12).map("".join))
@example('token: password="Cookie: a=&')
@example(BEGIN * 9 + END * 9)
def test_redacting_twice_changes_nothing_more(text):
    once = redact(text)
    assert redact(once) == once
