"""Texts that hold a secret at `SECRET`, and harmless texts that resemble them."""

import string


def generate_secret(rng, length=20):
    """Return a random alphanumeric secret that starts with a letter and has a digit and both cases."""
    return "Zq7" + "".join(rng.choices(string.ascii_letters + string.digits, k=length - 3))


def generate_card_number(rng, prefix="411111", length=16):
    """Return a random card number with a valid Luhn check digit."""
    return append_check_digit(prefix + "".join(rng.choices(string.digits, k=length - len(prefix) - 1)))


def append_check_digit(digits):
    total = sum(sum(divmod(int(digit) * (2 - index % 2), 10)) for index, digit in enumerate(digits[::-1]))
    return digits + str(-total % 10)


QUERY_STRINGS = [
    "key=SECRET&q=1",
    "sig=SECRET",
    "code=SECRET&state=xyz",
    "q=1&subscription-key=SECRET",
    "GET /a?auth=SECRET&x=1",
    "/blob?sv=2024-05-04&sp=r&sig=SECRET",
    "X-Amz-Signature=SECRET&X-Amz-Expires=60",
    "/callback#code=SECRET",
    "/login?ticket=SECRET",
    "next=%2Fcb%3Fcode%3DSECRET",
    "<a href='/x?a=1&amp;key=SECRET'>",
    '{"query": "sig=SECRET&a=1"}',
    "GET /maps key=SECRET&q=1 443",
    "oauth_signature=SECRET&oauth_version=1.0",
]
CONNECTION_STRINGS = [
    "root:SECRET@tcp(db:3306)/shop",
    "dsn=app:SECRET@unix(/run/mysql.sock)/shop",
    "app:SECRET@db.internal:5432/orders",
    "mongodb+srv://app:SECRET@cluster0.example.net/db",
    "https://SECRET@git.example.org/repo.git",
    "jdbc:oracle:thin:scott/SECRET@db:1521:orcl",
    "jdbc:sqlserver://db;user=sa;password=SECRET;encrypt=true",
    "Server=db;User Id=sa;Password=two SECRET;Database=shop",
    "Driver={ODBC};Pwd={a;SECRET};Uid=sa",
    "AccountName=shop;AccountKey=SECRET==;EndpointSuffix=example.net",
    "host=db user=app password=SECRET sslmode=require",
]
SQL_STATEMENTS = [
    "CREATE USER a IDENTIFIED BY 'SECRET'",
    "create user scott identified by SECRET;",
    "ALTER USER 'a'@'%' IDENTIFIED WITH caching_sha2_password BY 'it''s SECRET'",
    "ALTER USER a IDENTIFIED BY 'new' REPLACE 'SECRET'",
    "GRANT ALL ON *.* TO a IDENTIFIED BY PASSWORD '*SECRET'",
    "ALTER ROLE app WITH ENCRYPTED PASSWORD 'SECRET'",
    "CREATE LOGIN app WITH PASSWORD = N'a SECRET'",
    "SET PASSWORD FOR 'a'@'localhost' = 'SECRET'",
    "SET PASSWORD = PASSWORD('SECRET')",
    "UPDATE users SET password = crypt('a SECRET', gen_salt('bf')) WHERE id = 1",
    "INSERT INTO users (name, password) VALUES ('bob', 'SECRET');",
    "EXEC sp_addlogin 'app', 'SECRET'",
]
# Only the value shows that these are passwords, so a short prefix of one does not.
UNKNOWN_PROGRAM_ARGUMENTS = [["-pSECRET", "shop"], ["deploy", "-p", "SECRET"]]
ARGUMENT_LISTS = [
    command.split()
    for command in r"""mysql -u root -pSECRET shop
/usr/bin/mysqldump -pSECRET --all-databases
mysql --password SECRET
mysql --password=SECRET
mysqladmin -u root password SECRET
sshpass -p SECRET ssh -p 2222 host
sshpass -pSECRET scp a b
C:\Tools\PsExec64.exe \\host -u bob -p SECRET cmd
net user bob SECRET /add
net.exe use Z: \\host\share SECRET /user:bob
net use \\host\share /user:CORP\bob SECRET
schtasks /create /tn job /RU bob /RP SECRET
wmic /node:host /user:bob /password:SECRET process list
cmdkey /add:host /user:bob /pass:SECRET
powershell ConvertTo-SecureString -String SECRET -AsPlainText
New-LocalUser bob -Password SECRET
sqlcmd -S db -U sa -P SECRET
sqlplus -s scott/SECRET@orcl
redis-cli -h cache -a SECRET ping
redis-cli config set requirepass SECRET
mongosh --host db -p SECRET
docker login -u bob -p SECRET registry.example.org
curl -s --user bob:SECRET localhost
curl -ubob:SECRET localhost
smbclient //host/share -U bob%SECRET
ldapsearch -x -D cn=admin -w SECRET
plink -pw SECRET bob@host
openssl enc -aes-256-cbc -k SECRET
openssl pkcs12 -passin pass:SECRET
keytool -list -storepass SECRET
7z a -pSECRET backup.7z data
unzip -P SECRET backup.zip
htpasswd -bc users bob SECRET
rabbitmqctl add_user bob SECRET
aws configure set aws_secret_access_key SECRET
ipmitool -H bmc -U admin -P SECRET power status
unknown-tool -u bob -p SECRET
-u root -pSECRET
env STRIPE_KEY=SECRET ./server""".splitlines()
]
SHELL_COMMANDS = [
    "sh -c \"mysql -u root -p'two SECRET' shop\"",
    '"C:\\Program Files\\PsExec.exe" \\\\host -p "two SECRET"',
    "echo SECRET | sudo -S id",
    "echo 'bob:SECRET' | chpasswd",
    "echo SECRET | docker login -u bob --password-stdin",
    'argc=3 a0="sshpass" a1="-p" a2="SECRET"',
    "mysql\0-pSECRET\0shop",
    'mysql -e "select 1; select 2" -pSECRET',
    "curl -H 'Authorization: token SECRET' localhost",
    "docker login -p SECRET registry.example.org",
    "export ACME_KEY=SECRET",
    "PGPASSWORD=SECRET psql",
]
PAIRS = [
    '{"Key":"password","Value":"SECRET"}',
    '[{"value": "SECRET", "type": "text", "name": "api_key"}]',
    '{"key":"db.password","value":{"stringValue":"SECRET"}}',
    "{'ParameterKey': 'DBPassword', 'ParameterValue': 'SECRET'}",
    '[["Accept", "json"], ["X-Api-Key", "SECRET"]]',
    '<add key="password" value="SECRET"/>',
    '<Data Name="Password">SECRET</Data>',
    "<name>password</name><value>SECRET</value>",
    "- name: LOG_LEVEL\n  value: info\n- name: DB_PASSWORD\n  value: SECRET",
    "ParameterKey=DBPassword,ParameterValue=SECRET",
]
PROVIDER_TOKENS = [
    f"using {prefix}SECRET now"
    for prefix in (
        "ghp_",
        "glpat-",
        "xoxb-",
        "sk_live_",
        "sk-ant-",
        "whsec_",
        "hf_",
        "npm_",
        "shpat_",
        "hvs.",
    )
]
SECRET_TEXTS = [
    *QUERY_STRINGS,
    *CONNECTION_STRINGS,
    *SQL_STATEMENTS,
    *map(" ".join, ARGUMENT_LISTS),
    *SHELL_COMMANDS,
    *PAIRS,
    *PROVIDER_TOKENS,
]

HARMLESS_COMMANDS = [
    command.split()
    for command in r"""mkdir -p /srv/data
sudo -u bob mkdir -p data
ssh -p 2222 host
sshpass -f file ssh -p 2222 host
mysql -u root -p shop
mysql -h db -P 3306 --password --verbose
psql -U app -p 5432
docker run --name mysql -u 1000 -p 3306:3306 mysql
docker login -u bob --password-stdin registry.example.org
journalctl -u nginx -p err
ps -u bob -p 4242
find . -user bob -print
openssl req -key server.key -new
kubectl logs -p web-7d9f4c
mkdir -p Backup2024
tar -cpf backup.tar data
curl -u bob -b cookies.txt localhost
net user bob /domain
net use Z: \\host\share /persistent:yes
ansible-playbook --ask-pass site.yml
git clone git@example.org:team/repo.git
docker pull nginx:1.27@sha256:0a1b2c""".splitlines()
]
HARMLESS_TEXTS = [
    "Failed password for root from 10.0.0.1 port 22",
    "Basic plan",
    "Basic authentication failed",
    "Bearer token is missing",
    "http://example.org:8080",
    "http://example.org:8080/a@b",
    "http://[::1]:80/x",
    "ssh://git@example.org/x",
    "prompt_tokens=12 token_count: 3",
    "sudo: bo : PWD=/home/bo ; USER=root",
    "keyJournalEntry risk-assessment-of-the-year sk-SK",
    "2024-01-01T10:00:00Z",
    "",
    *map(" ".join, HARMLESS_COMMANDS),
    "pam_unix(chpasswd:chauthtok): password changed for bob",
    "pam_unix(passwd:chauthtok): password changed for bob",
    "passwd: password updated successfully",
    "cat: /etc/passwd: Permission denied",
    "Elevated Token:\t\tYes",
    "<Data Name='ElevatedToken'>%%1842</Data>",
    "q=shoes&code=US&sort_key=created_at&page=2",
    "code=NOT_FOUND",
    "op=get key=user:1234 hit=true",
    "PARTITION_KEY=eu-west-1",
    "the host was identified by name",
    "INSERT INTO orders (id, item) VALUES (1, 'book')",
    '[{"name": "password", "required": true}, {"name": "user", "value": "bob"}]',
    "mailto:bob@example.org sip:100@pbx",
    "order 4111111111111112 at 1750000000123456",
    "flow_id=4111111111111111",
    "blk_-4111111111111111 took 0.4111111111111111 s",
    "npm_config_registry hf_hub_download key-management-service",
]
