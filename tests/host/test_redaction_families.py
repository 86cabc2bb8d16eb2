"""Each family of places that hold a password, with values that hold every kind of character."""

import pytest

from crystal_host import redact

SECRET = "[REDACTED_SECRET]"
SYMBOLS = ["Kx[q7Lm", "Kx(q7)Lm", "pw/x#1Zq", "a?b=Zq7!", "p@s/s:7Q", "Zq<7>L{m}", "Kx[q7Zt2LmP]"]

ADDRESSES = [
    "postgres://app:§@db",
    "postgres://app:§@db:5432/shop?user=ann@example.org",
    "git+https://ann:§@example.org/shop.git@v1",
    '{"a":"redis://:§@cache","b":"ann@example.org"}',
    "app:§@tcp(db)/x",
    "db:5432:main:app:§",
    'sql.Open("mysql", "app:§@unix(/tmp/my.sock)/shop")',
    "DSN=app:§@/shop",
    "connect to app:§@db.internal:5432/shop",
]
COMMANDS = [
    "sqlcmd -S db -U sa -P § -Q 'select 1'",
    '["/opt/tools/sqlcmd", "-U", "sa", "-P", "§"]',
    "bcp shop.dbo.t out t.dat \\\n  -U sa -P '§'",
    "docker exec db mysqldump -uroot -p§ shop",
    "sshpass -p § ssh -p 2222 box",
    "net user bob § /add",
    "az keyvault secret set --name db --value §",
    "docker login -u ann -p §",
    "gh secret set DB_PASSWORD -b §",
    "ldapsearch -x -D cn=admin -w § uid=ann",
    "redis-cli -h cache -a § ping",
    "smbclient //box/share -U ann%§",
    "curl -su ann:§ localhost",
    "unzip -P § a.zip",
    "7z x -p§ a.7z",
    "openssl rsa -in a.pem -passin pass:§",
    "keytool -list -storepass §",
    "htpasswd -bc users ann §",
    "rabbitmqctl add_user ann §",
    "deploy --password '§'",
    "echo § | sudo -S make install",
    "echo -n '§' | ssh box sudo -u root -kS ls",
    "printf '%s\\n' \"§\" | docker login -u ann --password-stdin",
    "echo § | gpg --batch --passphrase-fd 0 -d a.gpg",
    "echo '§' | sudo chpasswd",
    "sudo -S ls <<< '§'",
    "gh auth login --with-token <<<§",
    "kinit ann <<EOF\n§\nEOF",
]
SETTINGS = [
    '{"name":"DB_PASSWORD","value":"§"}',
    '{\\"name\\":\\"DB_PASSWORD\\",\\"value\\":\\"§\\"}',
    '{"Name": "/shop/db/password", "Type": "SecureString", "Value": "§"}',
    '{"ParameterKey": "DBPassword", "ParameterValue": "§"}',
    '[{"name":"HOST","value":"db"},{"value":"§","name":"API_TOKEN"}]',
    "- name: DB_PASSWORD\r\n  value: §\r\n- name: HOST\r\n  value: db",
    "- value: '§'\n  name: DB_PASSWORD",
    '<add key="Smtp:Password" value="§" />',
    '<add value="§" key="ApiKey"/>',
    '<setting name="Password" serializeAs="String">\n  <value>§</value>',
    "<name>db.password</name>\n<value>§</value>",
    '<entry key="password">§</entry>',
    "aws ssm put-parameter --name /db/password --value '§'",
    "DB_PASSWORD=§",
    "docker run -e API_TOKEN=§ shop",
    "db:\n  password: §\n",
]


@pytest.mark.parametrize("place", [*ADDRESSES, *COMMANDS, *SETTINGS])
def test_only_the_password_is_replaced_whatever_it_holds(place):
    expected = place.replace("§", SECRET)
    for secret in ("hunter2", *SYMBOLS):
        assert redact(place.replace("§", secret)) == expected, secret
    assert redact(expected) == expected


@pytest.mark.parametrize("place", [*ADDRESSES[:-1], *COMMANDS, *SETTINGS])
def test_a_plain_word_is_replaced_there_and_a_variable_is_not(place):
    assert redact(place.replace("§", "tiger")) == place.replace("§", SECRET)
    assert redact(place.replace("§", "${PW}")) == place.replace("§", "${PW}")


@pytest.mark.parametrize(
    ("place", "secret"),
    [
        ("postgres://app:§@db/shop", "12/x#y"),
        ("postgres://app:§@db/shop", "two words"),
        ("amqp://app:§@queue", 'a"b<c'),
        ("jdbc:oracle:thin:app/§@db:1521:shop", "hunter2"),
        ("sqlplus app/§", "tiger@shop"),
        ('smtp.login("ann", "§")', "hunter2"),
        ("app:§@tcp(db)/x", "pw"),
        ("echo § | sudo -S", "pw"),
        ('{"name":"DB_PASSWORD","value":"§"}', "pw"),
        ("DB_PASSWORD=§", "Kx[q"),
        ("DB_PASSWORD=§", "]x{q"),
        ("$ tail a.pem\n§", f"{'q8ZrT2vLx9Kd4WbN' * 4}\nZq==\n-----END PRIVATE" + " KEY-----"),
    ],
)
def test_other_spellings(place, secret):
    assert redact(place.replace("§", secret)) == place.replace("§", SECRET)


@pytest.mark.parametrize(
    "text",
    [
        "http://localhost:5173/@vite/client http://web:${PORT}/@fs/a",
        "postgres://db:5432/shop?user=ann@example.org",
        "redis://cache:6379 belongs to ann@example.org",
        "mailto:ann99@example.org node:20alpine3@sha256:0a1b npm:vue2@latest",
        "user:password@tcp(db)/shop",
        "git@example.org:acme/shop2.git uses: actions/setup-k8s@v4",
        "docker run --name mongo -p 27017:27017 mongo",
        "mysql -u root -p shop",
        "find /var/lib/mysql -print",
        "mongo --version && mkdir -p build2",
        "sshpass -e ssh -p 2222 box",
        "The sqlcmd -P option is unsafe.",
        "net user bob /add",
        "echo deb2 | sudo tee -a list",
        "echo root | grep -f - /etc/passwd",
        "echo $TOKEN | docker login --password-stdin",
        'echo "ann:$PW" | chpasswd',
        "- name: DB_PASSWORD\n  valueFrom:\n    secretKeyRef: {}\n- name: HOST\n  value: db1x",
        '{"name":"TOKEN_URL","value":"issuer2"}',
        '{name: "password", value: typed}',
        '{"key": "password", "value": "Your password"}',
        'API_KEY=os.environ["KEY"]',
        "SECRET_KEY=get_key()",
        "password = hashes[user2]",
        "credentials = make(map[string]any)",
    ],
)
def test_text_that_only_resembles_a_family_is_unchanged(text):
    assert redact(text) == text
