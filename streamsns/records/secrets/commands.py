"""Passwords in command lines, whether written as shell text or as a serialised argument list."""

import re
from collections.abc import Iterator

from .names import has_secret_suffix, is_secret_name
from .syntax import QUOTE, Span, find_match_end, match_quoted_value

# Between two arguments: the punctuation of a JSON list or of an auditd record, spaces, or NUL.
_SEPARATOR = rf"(?:{QUOTE}, ?{QUOTE}|(?:{QUOTE})? a\d{{1,3}}=(?:{QUOTE})?|(?:[ \t\0]|\\\n){{1,40}}+)"
_ARGUMENT = r"""(?:"[^"]{1,256}+"|'[^']{1,256}+'|[^\s"'\0]{1,256}+)"""
_PROGRAM_END = rf"(?:\.exe|\.py|\.sh)?(?:{QUOTE}(?= ))?"

# By program, the options that take a password. A suffix describes the value: "+" is attached to the option,
# "_" is the next argument, and any other character separates a name from the password.
_PASSWORD_OPTIONS = {
    "mysql mysqladmin mysqlbinlog mysqlcheck mysqldump mysqlimport mysqlpump mysqlsh mysqlshow mysqlslap"
    " mariadb mariadb-admin mariadb-dump": "-p+",
    "7z 7za 7zr 7zz rar unrar winrar": "-p+ -hp+",
    "sshpass psexec psexec64 paexec mongo mongosh mongodump mongoexport mongoimport mongorestore cqlsh"
    " beeline cypher-shell useradd usermod groupadd crackmapexec netexec nxc evil-winrm rdesktop ncftp"
    " ncftpget ncftpput hydra smbmap rabbitmqadmin couchbase-cli registry-login": "-p",
    "sqlcmd osql isql bcp tsql zip unzip ipmitool mosquitto_pub mosquitto_sub ssh-keygen": "-P",
    "ssh-keygen": "-N",
    "redis-cli valkey-cli keydb-cli redis-benchmark": "-a",
    "ldapadd ldapdelete ldapmodify ldappasswd ldapsearch ldapwhoami add-generic-password": "-w",
    "ldappasswd slappasswd": "-s",
    "plink pscp psftp putty": "-pw",
    "openssl": "-k_ -K_",
    "snmpget snmpset snmpwalk snmpbulkwalk": "-c -A -X",
    "schtasks": "/p /rp",
    "xfreerdp wfreerdp signtool taskkill tasklist systeminfo winrs": "/p -p",
    "curl wget http": "-u: -U: --user: --proxy-user: -a: --auth:",
    "curl": "-b= --cookie=",
    "smbclient smbget rpcclient winexe": "-U% --user%",
    "lftp": "-u,",
    "az": "-p",
}
_OPTIONS_BY_PROGRAM: dict[str, dict[str, str]] = {}
for _programs, _options in _PASSWORD_OPTIONS.items():
    for _program in _programs.split():
        _OPTIONS_BY_PROGRAM.setdefault(_program, {}).update(
            (option.rstrip("+_:%,="), option[-1] * (option[-1] in "+_:%,=")) for option in _options.split()
        )
# For these, -p is a port, a process, a priority or a flag, even after -u.
_PROGRAMS_WITHOUT_PASSWORD = frozenset(
    "cp install journalctl lsof mkdir nc nmap pg_dump ps psql rsync scp sftp ssh strace tar top".split()  # noqa: SIM905
)
_LOGIN_CLIENTS = "buildah|cf|docker|nerdctl|oc|oras|podman|registry|skopeo"
_USER_OPTIONS = frozenset(("-u", "-U", "--user", "--username", "-user", "-username"))

_COMMAND_TOKEN = re.compile(
    r"(?P<terminator>(?<!\\)\n|[;|]\s|&&)"
    r"""|(?<![^\s\0"'])(?P<option>--?[A-Za-z][\w-]{0,63}+|-p|/[A-Za-z]{1,2}(?![\w/.]))"""
    rf"|(?<![\w.@-])(?P<word>(?P<login>(?:{_LOGIN_CLIENTS}){_SEPARATOR}login)|\w[\w-]{{0,31}}+)"
    rf"(?i:{_PROGRAM_END})(?={_SEPARATOR})"
)
_OPTION_PREFILTER = re.compile(r"""[\s\0"'][-/]|\A-""")
_VALUE_SEPARATOR = re.compile(rf"{_SEPARATOR}|[=:]")
_ARGUMENT_SEPARATOR = re.compile(_SEPARATOR)
# A quote ends an unquoted argument only where it appears to close an enclosing string.
_UNQUOTED_ARGUMENT = re.compile(r"""(?:[^\s\0"'\\]|\\++(?!["'])|\\*+["'](?![\s,})\]]|\Z))*+""")
_OPENING_QUOTE = re.compile(rf"{QUOTE}\Z")
_ARGUMENT_END = r"""(?![^\s\0"'\\])"""
_PORT_OR_PATH = re.compile(rf"(?:{QUOTE})?(?:[\d.:,-]{{1,64}}+(?:/[a-z]{{3}})?{_ARGUMENT_END}|[/~.])")
# At least eight characters, with a digit and both cases.
_GENERATED_PASSWORD = re.compile(
    rf"(?:{QUOTE})?+"
    + "".join(rf"""(?=[^\s"'/]{{0,64}}?[{character_range}])""" for character_range in ("0-9", "a-z", "A-Z"))
    + r"""[^\s"'/:.]{8}"""
)
_SHORT_OPTION = re.compile(r"-\w+")
_LOWERCASE_NAME = re.compile(rf"[a-z_]{{1,64}}+{_ARGUMENT_END}")

_OPTIONS = rf"(?:-\w{{1,8}}+{_SEPARATOR}){{0,4}}+"
# Each alternative ends where a positional password starts.
_POSITIONAL_PASSWORD = re.compile(
    rf"(?i)(?<![\w.-])(?:net1?{_PROGRAM_END}{_SEPARATOR}"
    rf"(?:user{_SEPARATOR}(?:/\w{{1,8}}{_SEPARATOR})?{_ARGUMENT}|use{_SEPARATOR}(?:(?:\w:|\*){_SEPARATOR})?+{_ARGUMENT})"
    rf"{_SEPARATOR}(?:/[^\s\"']{{1,256}}+{_SEPARATOR}){{0,4}}+(?![/*>|&])"
    rf"|htpasswd{_SEPARATOR}{_OPTIONS.replace('{0,4}+', '{0,4}?')}(?=-\w{{0,8}}b)"
    rf"(?:-(?=\w{{0,8}}n)\w++{_SEPARATOR}{_OPTIONS}|{_OPTIONS}{_ARGUMENT}{_SEPARATOR}){_ARGUMENT}{_SEPARATOR}"
    rf"|(?:add_user|change_password|authenticate_user){_SEPARATOR}{_ARGUMENT}{_SEPARATOR}"
    rf"|(?:mysql|mariadb-)admin\b[^\n;|]{{0,200}}?(?<![\w-])password{_SEPARATOR}"
    rf"|(?:requirepass|masterauth|vault{_SEPARATOR}login|unlock-keychain{_SEPARATOR}-p){_SEPARATOR}(?!-)"
    rf"|redis-cli\b[^\n;|]{{0,200}}?(?<![\w-])auth{_SEPARATOR}"
    rf"|(?:setx?|setenv|env){_SEPARATOR}(?P<variable>[\w./:-]{{1,100}}+){_SEPARATOR}(?![=-]|for\b|to\b)"
    rf"|ConvertTo-SecureString{_SEPARATOR}{_OPTIONS.replace('{1,8}', '{1,12}')}"
    rf"|NetworkCredential\({_ARGUMENT}, ?"
    rf"|(?:sqlplus|sqlldr|expdp|impdp|rman){_PROGRAM_END}{_SEPARATOR}{_OPTIONS}(?:target |userid=)?"
    rf"(?:{QUOTE})?[\w$#]{{1,64}}+/(?P<oracle>))"
)
_POSITIONAL_PREFILTER = re.compile(
    r"net1?\b|pass|_user|auth|vault|keychain|set|env|securestring|credential|sql|pdp|rman"
)
_ORACLE_PASSWORD = re.compile(r"""[^\s@"']*+""")
_ECHO = r"""(?<![\w-])(?:echo|printf) (?:-\w{1,3} )?["']?+([^\n|;]{1,256}?)["']?"""
_PASSWORD_READER = (
    r"(?:sudo (?:-\w{1,8} ){0,4}?-\w{0,4}S|(?:sudo )?(?:chpasswd|passwd|smbpasswd|kinit|cryptsetup|su)\b"
    r"|[^\n|;]{0,200}?--pass(?:word|phrase)-(?:stdin|fd)|(?i:ConvertTo-SecureString))"
)
_PIPED_PASSWORD = {
    False: re.compile(rf"{_ECHO} ?\| ?{_PASSWORD_READER}"),
    True: re.compile(rf"{_ECHO}(?: ?\| ?(?:{_PASSWORD_READER}|[^\n|;]{{0,200}}+\Z)|\Z)"),
}


def find_command_secrets(text: str, is_truncated: bool) -> Iterator[Span]:
    """Yield the spans of passwords that `text` passes to a program as an option, an argument or input."""
    if _OPTION_PREFILTER.search(text):
        yield from _find_option_values(text)
    if _POSITIONAL_PREFILTER.search(text.lower()):
        yield from _find_positional_passwords(text)
    if "echo " in text or "printf " in text:
        yield from (match.span(1) for match in _PIPED_PASSWORD[is_truncated].finditer(text))


def _find_option_values(text: str) -> Iterator[Span]:
    """Scan `text` once, keeping the password options of the programs named so far in the current command."""
    options: dict[str, str] = {}
    has_user = is_exempt = is_list = False
    offset, option_end, counted_end, quote_count = 0, -1, 0, 0
    while token := _COMMAND_TOKEN.search(text, offset):
        offset = token.end()
        if token["terminator"]:
            quote_count += text.count('"', counted_end, offset) + text.count("'", counted_end, offset)
            counted_end = offset
            if not (options and (is_list or quote_count % 2)):  # In a quoted argument it ends no command.
                options, has_user, is_exempt = {}, False, False
        elif word := token["word"]:
            is_option_value = token.start() <= option_end
            program = "registry-login" if token["login"] else word.lower()
            if program in _OPTIONS_BY_PROGRAM:
                options, is_exempt = options | _OPTIONS_BY_PROGRAM[program], False
                is_list, counted_end, quote_count = text[offset] in "\\\"'", offset, 0
            elif program in _PROGRAMS_WITHOUT_PASSWORD and not is_option_value:
                options, is_exempt = {}, True
            has_user = has_user and is_option_value
        else:
            span = _parse_password_option(text, token, options, has_user, is_exempt)
            if span is not None:
                yield span
                offset = max(span[1], offset)
            has_user = has_user or token["option"] in _USER_OPTIONS
            option_end = find_match_end(_ARGUMENT_SEPARATOR, text, token.end())


def _parse_password_option(
    text: str, token: re.Match[str], options: dict[str, str], has_user: bool, is_exempt: bool
) -> Span | None:
    """Return the span of the password that the option `token` takes, if it takes one."""
    option = token["option"].lower() if token["option"].startswith("/") else token["option"]
    value_start = find_match_end(_VALUE_SEPARATOR, text, token.end())
    has_value = value_start > token.end() and not text.startswith("-", value_start)
    if len(option) > 4 and is_secret_name(option) and (option[1] == "-" or has_secret_suffix(option[1:])):
        if has_value and text[token.end()] not in "=:":
            return _parse_argument(text, value_start)
        if option[:2] not in options or option[1:].lower() in ("pass", "password"):
            return None
    for known_option, value_format in options.items():
        if option == known_option and has_value and value_format != "+":
            return _select_password(text, _parse_argument(text, value_start), value_format)
        if option.startswith(known_option) and value_format != "_" and _SHORT_OPTION.fullmatch(known_option):
            start = token.start() + len(known_option)
            if start < token.end() or not _ARGUMENT_SEPARATOR.match(text, start):
                return _select_password(text, _parse_argument(text, start, token.start()), value_format)
    if is_exempt or option[:2] not in ("-p", "-P") or not (has_value or len(option) > 2):
        return None
    # The program is unknown, or another field names it, so the value and a preceding user must decide.
    is_attached = len(option) > 2
    value_start = token.start() + 2 if is_attached else value_start
    if has_user:
        is_name = (is_attached or "-p" in options) and _LOWERCASE_NAME.match(text, value_start)
        is_password = not is_name and not _PORT_OR_PATH.match(text, value_start)
    else:
        is_password = option[1] == "p" and bool(_GENERATED_PASSWORD.match(text, value_start))
    return _parse_argument(text, value_start, token.start() if is_attached else None) if is_password else None


def _select_password(text: str, span: Span, value_format: str) -> Span:
    """Return the part of the argument at `span` after the user name, or an empty span if there is none."""
    if value_format in ("", "+", "_"):
        return span
    delimiter = text.find(value_format, *span)
    return (span[1] if delimiter < 0 else delimiter + 1), span[1]


def _parse_argument(text: str, offset: int, argument_start: int | None = None) -> Span:
    """Return the span from `offset` to the end of the argument at `argument_start`, or at `offset`."""
    argument_start = offset if argument_start is None else argument_start
    if span := match_quoted_value(text, offset) if text[offset : offset + 1] in "\"'\\" else None:
        return span
    if quote := _OPENING_QUOTE.search(text, max(argument_start - 8, 0), argument_start):
        return offset, (match_quoted_value(text, quote.start()) or (offset, offset))[1]
    return offset, find_match_end(_UNQUOTED_ARGUMENT, text, offset)


def _find_positional_passwords(text: str) -> Iterator[Span]:
    offset = 0
    while command := _POSITIONAL_PASSWORD.search(text, offset):
        offset, variable = command.end(), command["variable"]
        if command["oracle"] is not None:
            start, offset = offset, find_match_end(_ORACLE_PASSWORD, text, offset)
            yield start, offset
        elif variable is None or (not variable.isalpha() and is_secret_name(variable)):
            start, offset = _parse_argument(text, offset)
            yield start, offset
        else:
            offset = command.start("variable")
